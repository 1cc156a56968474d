#include "Repacking.h"

using namespace mlir;
using namespace mlir::qc;

/// Each copy starts at a cache line.
static Dim roundToLines(const Dim &bytes) {
  return Dim::ceilDiv(bytes, QC_ALIGNMENT) * QC_ALIGNMENT;
}

namespace {

class RepackingEmitter final : public TileEmitter {
public:
  RepackingEmitter(Emitter &e, const ProductSetup &given, int64_t fewestRows,
                   std::unique_ptr<TileEmitter> direct, std::unique_ptr<Repacking> repacking)
      : TileEmitter(e, given), direct(std::move(direct)), copies(std::move(repacking)),
        surplus(setup.usualRows.value_or(setup.blockRows) - fewestRows),
        tileBytes(roundToLines(copies->getTileBytes())),
        stripBytes(roundToLines(copies->getStripBytes())),
        sweepBytes(stripBytes * (setup.sumsStride / setup.panels.tile.getColumns())) {
    choose([&] { copies->start(); }, [] {});
  }

  Dim getScratchBytes() const override { return sweepBytes + tileBytes * setup.blockTiles; }

  void startTask(Value isNewBlock, ForEach<TileRows> forEachTile,
                 ForEach<Strip> forEachStrip) override {
    auto copy = [&] {
      e.when(isNewBlock, [&] {
        forEachTile([&](const TileRows &tile) { copies->copyTile(tile, locate(tile)); });
      });
      forEachStrip([&](const Strip &strip) { copies->copyStrip(strip, locate(strip)); });
    };
    choose(copy, [] {});
  }

  void multiply(const TileRows &tile, const Strip &strip, const TileOperands &operands) override {
    auto withCopies = [&] { copies->multiply(tile.height, operands, locate(tile), locate(strip)); };
    auto without = [&] { direct->multiply(tile, strip, operands); };
    if (copies->takesLowTiles())
      return choose(withCopies, without);
    Value isWhole = tile.height.isEqual(setup.panels.tile.rows);
    e.when(e.make<arith::AndIOp>(isWhole, e.size(-1).isLess(e.size(surplus))), withCopies, without);
  }

  void finish() override {
    choose([&] { copies->finish(); }, [] {});
  }

private:
  void callMicrokernel(const Index &, const TileOperands &) override {
    llvm_unreachable("multiply has its own ways");
  }

  void choose(function_ref<void()> withCopies, function_ref<void()> without) {
    if (surplus.isKnownNonNegative())
      return withCopies();
    e.when(e.size(surplus).isLess(e.size(0)), without, withCopies);
  }

  Value locate(const Strip &strip) {
    Index offset = strip.column / setup.panels.tile.getColumns() * stripBytes;
    return e.advance(setup.scratch, e.getI8Type(), offset);
  }
  Value locate(const TileRows &tile) {
    return e.advance(setup.scratch, e.getI8Type(), tile.number * tileBytes + sweepBytes);
  }

  std::unique_ptr<TileEmitter> direct;
  std::unique_ptr<Repacking> copies;
  /// The rows of a block beyond those that make the copies pay.
  Dim surplus;
  Dim tileBytes, stripBytes, sweepBytes;
};

class RepackingMultiplier final : public Multiplier {
public:
  RepackingMultiplier(std::shared_ptr<const Multiplier> direct, int64_t fewestRows,
                      int64_t readLength, StartRepacking startRepacking)
      : Multiplier(direct->geometry), direct(std::move(direct)), fewestRows(fewestRows),
        readLength(readLength), startRepacking(std::move(startRepacking)) {}

  int64_t getReadLength(bool) const override { return readLength; }
  bool prefetches() const override { return direct->prefetches(); }
  bool takesInitialSums() const override { return direct->takesInitialSums(); }

  std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const override {
    auto mayReach = [&](int64_t rows) { return !(setup.blockRows - rows).isKnownNegative(); };
    std::unique_ptr<Repacking> copies = mayReach(fewestRows) ? startRepacking(e, setup) : nullptr;
    if (!copies || !mayReach(copies->getFewestRows()))
      return direct->start(e, setup);
    int64_t fewest = std::max(fewestRows, copies->getFewestRows());
    return std::make_unique<RepackingEmitter>(e, setup, fewest, direct->start(e, setup),
                                              std::move(copies));
  }

private:
  std::shared_ptr<const Multiplier> direct;
  int64_t fewestRows, readLength;
  StartRepacking startRepacking;
};

} // namespace

std::shared_ptr<const Multiplier> qc::makeRepacking(std::shared_ptr<const Multiplier> direct,
                                                    int64_t fewestRows, int64_t readLength,
                                                    StartRepacking start) {
  return std::make_shared<RepackingMultiplier>(std::move(direct), fewestRows, readLength,
                                               std::move(start));
}
