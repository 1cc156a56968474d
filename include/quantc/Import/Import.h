// Reading a model of any supported format into the qc dialect.

#ifndef QUANTC_IMPORT_IMPORT_H
#define QUANTC_IMPORT_IMPORT_H

#include "mlir/IR/OwningOpRef.h"
#include "quantc/Dialect/Model.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::qc {

/// What the user says about a model's inputs, beyond what its file does.
struct ShapeOptions {
  struct Input {
    /// Empty for the first input that no other entry names.
    std::string name;
    std::string elementName;
    Dims dims;
  };
  struct Range {
    std::string symbol;
    int64_t min, max;
  };
  /// An input that becomes a constant.
  struct Fixed {
    /// `text` is a number or a path, as the user wrote it.
    std::string name, text;
    bool isFile = false;
    /// The value, in the type that it was written in. One of rank 0 fills the input.
    std::string elementName = {}, bytes = {};
    std::vector<int64_t> shape = {};
    /// Whether to accept a model that has no such input.
    bool mayBeAbsent = false;
  };
  std::vector<Input> inputs;
  std::vector<Range> ranges;
  std::vector<Fixed> values = {};
};

/// The element type that getElementName calls so, or null.
Type parseElementName(MLIRContext *context, StringRef name);

/// Inputs, each with the constant that stands for it.
using FixedInputs = SmallVector<std::pair<BlockArgument, Value>>;

/// Narrows the types of the function's inputs, and of all that follows from them. The inputs that
/// the options fix stay until they are passed to removeFixedInputs.
FailureOr<FixedInputs> applyShapeOptions(func::FuncOp function, const ShapeOptions &options);
LogicalResult removeFixedInputs(func::FuncOp function, const FixedInputs &constants);

/// Refuses JSON or MLIR text whose brackets nest so deep that its parser would run out of stack.
LogicalResult checkNesting(Location loc, StringRef text);

/// The external data of an ONNX model.
struct SideFiles {
  /// They must lie in its folder.
  std::string modelPath;
  /// By the names that the model uses.
  std::map<std::string, std::string> pathsRead = {};
};

/// Reads a serialized ModelProto.
OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, std::unique_ptr<llvm::MemoryBuffer> file,
                                 const ShapeOptions &options, SideFiles &sideFiles);

struct TorchOptions {
  /// A file whose quantized modules replace those of a float TorchScript model; empty for none.
  std::string stateDict;
  /// A state dict does not record whether its activations are signed.
  enum class Activations : uint8_t { Unknown, QUInt8, QInt8 };
  Activations activations = Activations::Unknown;
};

/// Reads a torch.export or TorchScript archive.
OwningOpRef<ModuleOp> importTorch(MLIRContext &context, StringRef path, const ShapeOptions &shapes,
                                  const TorchOptions &options);

/// Lists in Markdown the operators of the ONNX importer, or of the PyTorch one.
void describeOnnxOperators(raw_ostream &os);
void describeTorchOperators(raw_ostream &os);

} // namespace mlir::qc

#endif
