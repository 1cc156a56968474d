// Multiplying on a unit whose registers each hold a small matrix.

#ifndef QUANTC_LIB_TARGET_X86_MATRIXUNIT_H
#define QUANTC_LIB_TARGET_X86_MATRIXUNIT_H

#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"

namespace mlir::qc {

/// The instructions of a unit like AMX. Its registers are named by number, and each holds up to
/// kRows rows of kRowBytes. `state` points at kStateBytes of memory for the configuration, and in
/// emulation for the registers. Each call from `configure` to `release` must get the same.
struct MatrixUnit {
  static constexpr int64_t kRegisters = 8, kRows = 16, kRowBytes = 64, kStateBytes = 8256;
  /// The stride is in bytes.
  struct Rows {
    Value start, stride;
  };

  /// A register has at least one row.
  struct Shape {
    Value rows;
    int64_t rowBytes = kRowBytes;
  };

  virtual ~MatrixUnit() = default;
  virtual void configure(ImplicitLocOpBuilder &b, Value state, ArrayRef<Shape> shapes) const = 0;
  virtual void release(ImplicitLocOpBuilder &b) const = 0;
  virtual void zero(ImplicitLocOpBuilder &b, Value state, int64_t to) const = 0;
  virtual void load(ImplicitLocOpBuilder &b, Value state, int64_t to, Rows from) const = 0;
  virtual void store(ImplicitLocOpBuilder &b, Value state, int64_t from, Rows to) const = 0;
  /// `rhs` has a row for each tuple of a row of `lhs`, and `lhs` and `sums` have equally many rows.
  virtual void accumulate(ImplicitLocOpBuilder &b, Value state, int64_t sums, int64_t lhs,
                          int64_t rhs) const = 0;
};

/// Small shapes go to `vectors`, which multiplies tuples of four bytes in tiles of up to 8 rows.
std::shared_ptr<const Multiplier> makeMatrixMultiplier(const MatrixUnit &unit,
                                                       std::shared_ptr<const Multiplier> vectors);
/// Takes over the row blocks of packed weights that are high enough. The tile of `vectors` must
/// have MatrixUnit::kRows rows.
std::shared_ptr<const Multiplier> addMatrixUnitForPacked(std::shared_ptr<const Multiplier> vectors,
                                                         const MatrixUnit &unit,
                                                         DotInstruction byteDot);

} // namespace mlir::qc

#endif
