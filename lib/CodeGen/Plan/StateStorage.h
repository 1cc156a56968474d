// How a generator's caches and states lie in memory, and the nests that write them.

#ifndef QUANTC_LIB_CODEGEN_PLAN_STATESTORAGE_H
#define QUANTC_LIB_CODEGEN_PLAN_STATESTORAGE_H

#include "NestBuilder.h"
#include "quantc/Dialect/Generation.h"

namespace mlir::qc::codegen {

class StateStorage {
public:
  explicit StateStorage(StateOp state);

  /// Adds the state to the signature, from which the runtime allocates and copies it.
  void describe(ImplicitLocOpBuilder &builder) const;
  /// Declares the buffer in which a run finds the state, and returns where the contents lie.
  Access declare(ImplicitLocOpBuilder &builder, unsigned index) const;
  /// Where the result of a write lies, given where its operand does.
  Access locateWritten(ImplicitLocOpBuilder &builder, const Access &before, Operation *write) const;

  /// The part of the written state that the values fill, unless they must be packed.
  std::optional<Access> findTarget(const Access &written, Operation *write) const;
  /// Packs the values, which lie at `source`, into the written state.
  void pack(ImplicitLocOpBuilder &builder, const Access &source, const Access &written,
            Operation *write) const;

private:
  bool isReplaced() const { return !cache && !isConstant; }
  bool growsInDepth() const { return isPacked && cache && cache.getAxis() == llvm::size(full) - 2; }
  Dim countPanels() const;
  /// The elements of one panel of a packed matrix.
  Dim getPanelElements() const;

  StateOp state;
  /// Null for any other state.
  CacheType cache;
  bool isConstant, isPacked;
  Type element;
  /// The sizes of the contents when the context is full.
  Dims full;
};

} // namespace mlir::qc::codegen

#endif
