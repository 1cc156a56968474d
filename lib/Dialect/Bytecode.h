// How the dialect is stored in MLIR's bytecode.
//
// The encoding that ODS generates lists an op's attributes by position, so adding one would make
// every stored file unreadable. `QC_Op` replaces it with these functions, which store them by name.

#ifndef QUANTC_LIB_DIALECT_BYTECODE_H
#define QUANTC_LIB_DIALECT_BYTECODE_H

#include "mlir/Bytecode/BytecodeImplementation.h"

namespace mlir::qc {

/// Records the version of the dialect's encoding, and refuses a later one.
struct BytecodeVersioning final : BytecodeDialectInterface {
  explicit BytecodeVersioning(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const override;
  std::unique_ptr<DialectVersion> readVersion(DialectBytecodeReader &reader) const override;
};

void writeNamedProperties(DialectBytecodeWriter &writer, Operation *op);

/// The attributes that a file of any version holds for an op. Null after an error.
DictionaryAttr readStoredAttributes(DialectBytecodeReader &reader, OperationName name);

/// An attribute that the file lacks stays absent.
template <typename Op>
LogicalResult readNamedProperties(DialectBytecodeReader &reader, OperationState &state) {
  DictionaryAttr stored = readStoredAttributes(reader, state.name);
  if (!stored)
    return failure();
  return Op::setPropertiesFromAttr(state.getOrAddProperties<typename Op::Properties>(), stored,
                                   [&] { return reader.emitError(); });
}

} // namespace mlir::qc

#endif
