// The options that narrow a model's inputs: --input-shape, --dim and --fix-input.

#ifndef QUANTC_BUILDER_SHAPEOPTIONS_H
#define QUANTC_BUILDER_SHAPEOPTIONS_H

#include "quantc/Dialect/Model.h"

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
    /// The value, in the element type that the user gave. A scalar fills the whole input.
    std::string elementName = {}, bytes = {};
    std::vector<int64_t> shape = {};
    /// Whether to accept a model that has no such input.
    bool mayBeAbsent = false;
  };
  std::vector<Input> inputs;
  std::vector<Range> ranges;
  std::vector<Fixed> values = {};
};

/// The inverse of getElementName. Returns null for an unknown name.
Type parseElementName(MLIRContext *context, StringRef name);

/// Inputs, each with the constant that stands for it.
using FixedInputs = SmallVector<std::pair<BlockArgument, Value>>;

/// Narrows the types of the function's inputs, and of all that follows from them. The inputs that
/// the options fix stay until they are passed to removeFixedInputs.
FailureOr<FixedInputs> applyShapeOptions(func::FuncOp function, const ShapeOptions &options);
LogicalResult removeFixedInputs(func::FuncOp function, const FixedInputs &constants);

} // namespace mlir::qc

#endif
