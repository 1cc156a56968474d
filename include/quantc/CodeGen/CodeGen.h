// From an optimized qc function to machine code. docs/architecture.md describes the stages.

#ifndef QUANTC_CODEGEN_CODEGEN_H
#define QUANTC_CODEGEN_CODEGEN_H

#include "quantc/Dialect/Model.h"
#include "quantc/Target/Target.h"
#include "quantc/runtime.h"

namespace mlir::qc {

struct CodeGenOptions {
  /// Only an object file holds the tables.
  enum class Format : uint8_t { Object, LLVM, Assembly };

  /// Of one architecture, best first.
  std::vector<Target> targets;
  /// The name of the exported function.
  std::string entry;
  /// JSON for the ELF note.
  std::string summary;
  Format format = Format::Object;
  /// The name of the runtime's table of functions, which the model refers to.
  StringRef runtimeSymbol = "";
};

/// Registers what generateCode needs in a context.
void registerCodeGen(DialectRegistry &registry);

/// The function must have passed verifyModel. It is left unchanged. The code refers to an object
/// of its own that holds the weights.
LogicalResult generateCode(func::FuncOp function, const CodeGenOptions &options,
                           llvm::raw_pwrite_stream &os, raw_ostream &weights = llvm::nulls());

qc_type_t getRuntimeType(Type element);

} // namespace mlir::qc

#endif
