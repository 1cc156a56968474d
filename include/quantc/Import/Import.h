// Reading a model of any supported format into the qc dialect.

#ifndef QUANTC_IMPORT_IMPORT_H
#define QUANTC_IMPORT_IMPORT_H

#include "mlir/IR/OwningOpRef.h"
#include "quantc/Builder/ShapeOptions.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::qc {

/// Refuses JSON or MLIR text whose brackets nest so deep that its parser would run out of stack.
LogicalResult checkNesting(Location loc, StringRef text);

/// The external data of an ONNX model.
struct SideFiles {
  /// The data files must lie in the folder of this file.
  std::string modelPath;
  /// The path of each data file that was read, by the name that the model uses.
  std::map<std::string, std::string> pathsRead = {};
};

/// Reads a serialized ModelProto. `declarations` gets what the file says of its inputs, its outputs
/// and itself.
OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, std::unique_ptr<llvm::MemoryBuffer> file,
                                 const ShapeOptions &options, SideFiles &sideFiles,
                                 llvm::json::Value &declarations);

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
/// Names such as `aten::add`, without overloads and in-place forms.
std::vector<std::string> listTorchOperators();

} // namespace mlir::qc

#endif
