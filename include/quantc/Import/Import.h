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
  std::vector<Input> inputs;
  std::vector<Range> ranges;
};

/// Narrows the types of the function's inputs, and of all that follows from them.
LogicalResult applyShapeOptions(func::FuncOp function, const ShapeOptions &options);

/// Rewrites the function so that two sizes are the same expression, and has each run check what
/// that assumes. Reports an error if no such rewrite exists. `pending` sizes are rewritten too.
LogicalResult unifySizes(func::FuncOp function, Location loc, const Dim &lhs, const Dim &rhs,
                         MutableArrayRef<Dim> pending = {});

/// Reads a serialized ModelProto. External data is found beside the buffer's file.
OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, std::unique_ptr<llvm::MemoryBuffer> file,
                                 const ShapeOptions &options);

} // namespace mlir::qc

#endif
