// Multiplying with an instruction that needs its operands in another layout than the stored one.
// Each task copies its strips into that layout, and each row block is copied once. So targets share
// their weights, and the copies cost little where many rows meet them.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_REPACKING_H
#define QUANTC_LIB_TARGET_MICROKERNELS_REPACKING_H

#include "quantc/Target/Multiplier.h"

namespace mlir::qc {

/// The copies of one product's operands, and the microkernel that reads them.
class Repacking {
public:
  Repacking(Emitter &e, const ProductSetup &setup)
      : e(e), setup(setup), panels(this->setup.panels) {}
  virtual ~Repacking() = default;

  /// The sizes of the copies.
  virtual Dim getTileBytes() const = 0;
  virtual Dim getStripBytes() const = 0;
  /// A low tile's last row takes the place of each missing one.
  virtual void copyTile(const TileRows &tile, Value to) = 0;
  virtual void copyStrip(const Strip &strip, Value to) = 0;
  /// The fewest rows in a block for which the copies pay, if this product needs more than most.
  virtual int64_t getFewestRows() const { return 0; }
  /// Whether `multiply` takes tiles that are lower than the highest. If not, they read no copies.
  virtual bool takesLowTiles() const { return true; }
  /// `operands` point at the stored operands, and `rows` and `strip` at their copies.
  virtual void multiply(const Index &height, const TileOperands &operands, Value rows,
                        Value strip) = 0;
  /// Emits what the kernel does before its first task and after its last, if it makes copies.
  virtual void start() {}
  virtual void finish() {}

protected:
  Emitter &e;
  const ProductSetup setup;
  const Panels &panels;
};

/// Returns null for a product that it does not take.
using StartRepacking = std::function<std::unique_ptr<Repacking>(Emitter &, const ProductSetup &)>;

/// Uses `direct`, whose geometry it shares, for row blocks of fewer than `fewestRows`. The copy of
/// a row may read it in multiples of `readLength` elements.
std::shared_ptr<const Multiplier> makeRepacking(std::shared_ptr<const Multiplier> direct,
                                                int64_t fewestRows, int64_t readLength,
                                                StartRepacking start);

} // namespace mlir::qc

#endif
