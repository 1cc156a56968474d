// Translates a module that has been through `plan-to-llvm` to machine code.

#ifndef QUANTC_CODEGEN_OBJECT_OBJECT_H
#define QUANTC_CODEGEN_OBJECT_OBJECT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Support/Timing.h"
#include "quantc/Target/Target.h"
#include "quantc/runtime.h"

namespace mlir::qc {

struct ObjectOptions {
  /// Only an object file holds the tables.
  enum class Format : uint8_t { Object, LLVM, Assembly };

  /// The architecture that all of the module's variants have.
  Architecture architecture;
  /// The name of the exported function.
  std::string entry;
  /// JSON for the ELF note.
  std::string summary = "";
  Format format = Format::Object;
  /// The name of the runtime's table of functions, which the model refers to.
  StringRef runtimeSymbol = "";
};

/// Writes the kernels and the runtime's tables to `os`. They refer to an object of its own, which
/// holds the weights. The plan's ops are taken out of the module.
LogicalResult translateToObject(ModuleOp module, const ObjectOptions &options, TimingScope &timing,
                                llvm::raw_pwrite_stream &os, raw_ostream &weights = llvm::nulls());

/// Weights may pass 2 GB, so they go to the large section, away from code and its other data.
inline constexpr StringLiteral kWeightsSection = ".lrodata";

/// Writes an object that links as the one with `bytes` of weights does, but leaves zeros in their
/// section.
void writeWeightsPlaceholder(StringRef entry, Architecture architecture, uint64_t bytes,
                             raw_ostream &os);

qc_type_t getRuntimeType(Type element);

} // namespace mlir::qc

#endif
