// What the stages of a chain share if they skip hidden keys.

#ifndef QUANTC_LIB_CODEGEN_EMIT_SEENKEYS_H
#define QUANTC_LIB_CODEGEN_EMIT_SEENKEYS_H

#include "KernelEmitter.h"

namespace mlir::qc::codegen {

/// A record on the stack of a chain's kernel. Each stage gets its address after its buffers.
class SeenKeys {
public:
  enum Field : uint8_t {
    /// The keys that the current row block takes.
    First,
    Count,
    /// The number of the matrix that `plan.find_keys` has measured last, or -1.
    MeasuredMatrix,
    /// The bits of the largest magnitude in its keys. They are those of NaN if a value is not
    /// finite.
    Magnitude,
    Fields
  };

  static SeenKeys create(KernelEmitter &e) {
    SeenKeys record(e, e.allocate(e.getI64Type(), Fields));
    record.set(MeasuredMatrix, e.size(-1));
    return record;
  }
  static SeenKeys ofStage(KernelEmitter &e) { return {e, e.getLastArgument()}; }

  Index get(Field field) const { return {e, e.load(e.getI64Type(), locate(field))}; }
  void set(Field field, const Index &value) const { e.store(value, locate(field)); }
  /// Gives the symbols for the keys the values that the record has here.
  void bindSizes() const {
    e.bindSize(plan::getFirstKey(), get(First));
    e.bindSize(plan::getKeyCount(), get(Count));
  }
  void bindSizesAtEntry() const {
    e.atEntry([&] { return bindSizes(), Value(); });
  }
  Value getAddress() const { return address; }

private:
  SeenKeys(KernelEmitter &e, Value address) : e(e), address(address) {}
  Value locate(Field field) const { return e.advance(address, e.getI64Type(), e.size(field)); }

  KernelEmitter &e;
  Value address;
};

} // namespace mlir::qc::codegen

#endif
