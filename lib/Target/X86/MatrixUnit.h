// Multiplying on a unit whose registers each hold a small matrix.

#ifndef QUANTC_LIB_TARGET_X86_MATRIXUNIT_H
#define QUANTC_LIB_TARGET_X86_MATRIXUNIT_H

#include "quantc/Target/Multiplier.h"

namespace mlir::qc {

/// The instructions of a unit like AMX. Its registers are named by number, and each holds up to
/// kRows rows of 64 bytes. `state` points at kStateBytes of memory for the configuration, and in
/// emulation for the registers. Each call from `configure` to `release` must get the same.
struct MatrixUnit {
  static constexpr int64_t kRegisters = 8, kRows = 16, kStateBytes = 8256;
  /// The stride is in bytes.
  struct Rows {
    Value start, stride;
  };

  virtual ~MatrixUnit() = default;
  /// Gives each register its number of rows, which is at least one.
  virtual void configure(ImplicitLocOpBuilder &b, Value state, ArrayRef<Value> rows) const = 0;
  virtual void release(ImplicitLocOpBuilder &b) const = 0;
  virtual void zero(ImplicitLocOpBuilder &b, Value state, int64_t to) const = 0;
  virtual void load(ImplicitLocOpBuilder &b, Value state, int64_t to, Rows from) const = 0;
  virtual void store(ImplicitLocOpBuilder &b, Value state, int64_t from, Rows to) const = 0;
  /// `rhs` holds one iteration of a panel, and `lhs` and `sums` have equally many rows.
  virtual void accumulate(ImplicitLocOpBuilder &b, Value state, int64_t sums, int64_t lhs,
                          int64_t rhs) const = 0;
};

std::shared_ptr<const Multiplier> makeMatrixMultiplier(const MatrixUnit &unit);

} // namespace mlir::qc

#endif
