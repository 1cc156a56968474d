#include "MatrixUnit.h"

#include "Microkernels/Microkernel.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

// A tile is up to 2 x 2 registers of sums: an upper and a lower half of 16 rows, in each of two
// panels. Registers 4 and 5 hold the halves of the left operand, and 6 and 7 the panels.
static int64_t getSumRegister(int64_t half, int64_t panel) { return 2 * half + panel; }
static int64_t getLhsRegister(int64_t half) { return 4 + half; }
static int64_t getRhsRegister(int64_t panel) { return 6 + panel; }

/// The unit takes as long for a low tile as for a high one, and a change of height costs more.
static constexpr int64_t kMostRowsInVectors = 3;
/// With no more terms than this, vectors are done before the unit's first sums would arrive.
static constexpr int64_t kMostTermsInVectors = 16;

namespace {

/// Multiplies by the unit's panels with vector instructions, in pieces of a few rows.
class VectorTileEmitter final : public TileEmitter {
public:
  VectorTileEmitter(Emitter &e, const ProductSetup &given, const Multiplier &vectors,
                    int64_t mostRows)
      : TileEmitter(e, given), pieceRows(std::min(mostRows, vectors.geometry.tiles.front().rows)) {
    ProductSetup inner = given;
    inner.panels.geometry = &vectors.geometry;
    inner.panels.segmentLength = given.panels.getIterations() * given.panels.getIterationDepth();
    // The zeros that pad the panels can be skipped, unless another segment follows them.
    tuples = given.panels.segments == 1
                 ? Dim::ceilDiv(given.panels.segmentLength, vectors.geometry.tupleSize)
                 : inner.panels.getIterations();
    inner.heights.clear();
    for (int64_t rows = pieceRows; rows > 0; --rows)
      if (llvm::any_of(given.heights, [&](int64_t height) {
            return height <= mostRows &&
                   (rows == pieceRows ? height >= rows : height % pieceRows == rows);
          }))
        inner.heights.push_back(rows);
    pieces = vectors.start(e, inner);
  }

  void multiply(const TileRows &tile, const Strip &strip, const TileOperands &given) override {
    Type sum = e.getIntegerType(setup.hasInt64Sums ? 64 : 32);
    e.loop(e.size(0), tile.height, pieceRows, [&](const Index &first) {
      TileRows piece = tile;
      piece.height = (tile.height - first).min(pieceRows);
      TileOperands operands = given;
      operands.lhs = e.advance(given.lhs, e.getI8Type(), first * given.layout.rowStride);
      operands.sums = e.advance(given.sums, sum, first * given.sumsStride);
      operands.iterations = e.size(tuples);
      if (given.prefetch)
        operands.prefetchStride = Index(e, given.prefetchStride) / setup.panels.geometry->unroll;
      pieces->multiply(piece, strip, operands);
    });
  }

private:
  void callMicrokernel(const Index &, const TileOperands &) override {
    llvm_unreachable("the pieces have their own microkernels");
  }

  int64_t pieceRows;
  Dim tuples;
  std::unique_ptr<TileEmitter> pieces;
};

class MatrixTileEmitter final : public TileEmitter {
public:
  MatrixTileEmitter(Emitter &e, const ProductSetup &given, const MatrixUnit &unit,
                    const Multiplier &vectors)
      : TileEmitter(e, given), panels(setup.panels), unit(unit),
        lowTiles(e, given, vectors, kMostRowsInVectors),
        state(e.allocate(e.getI8Type(), MatrixUnit::kStateBytes)),
        currentHeight(e.allocate(e.getI64Type(), 1)) {
    e.store(e.size(0), currentHeight);
  }

  void multiply(const TileRows &tile, const Strip &strip, const TileOperands &given) override {
    auto onUnit = [&] {
      configure(tile.height);
      TileOperands operands = given;
      operands.auxiliary = state;
      sum(tile.height, operands);
    };
    if (setup.heights.back() > kMostRowsInVectors)
      return onUnit();
    e.when(e.size(kMostRowsInVectors).isLess(tile.height), onUnit,
           [&] { lowTiles.multiply(tile, strip, given); });
  }

  void callMicrokernel(const Index &height, const TileOperands &operands) override {
    auto call = [&](int64_t rows) {
      Microkernel::call(e, panels, rows, operands, [&](Microkernel &each) { emitBody(each); });
    };
    e.when(
        e.size(MatrixUnit::kRows).isLess(height), [&] { call(panels.tile.rows); },
        [&] { call(MatrixUnit::kRows); });
  }

  /// Releases the registers, so that the operating system need not save them on a context switch.
  void finish() override {
    e.when(e.size(0).isLess({e, e.load(e.getI64Type(), currentHeight)}), [&] { unit.release(e); });
  }

private:
  /// Gives the registers the tile's height, so that nothing is read past the left operand.
  void configure(const Index &height) {
    Value current = e.load(e.getI64Type(), currentHeight);
    e.when(e.make<arith::CmpIOp>(arith::CmpIPredicate::ne, current, height), [&] {
      SmallVector<MatrixUnit::Shape> shapes(MatrixUnit::kRegisters, {e.size(MatrixUnit::kRows)});
      for (int64_t half : {0, 1}) {
        Index left = (height + -half * MatrixUnit::kRows).min(MatrixUnit::kRows);
        for (int64_t each :
             {getLhsRegister(half), getSumRegister(half, 0), getSumRegister(half, 1)})
          shapes[each].rows = e.make<arith::MaxSIOp>(left, e.size(1));
      }
      unit.configure(e, state, shapes);
      e.store(height, currentHeight);
    });
  }

  /// An iteration reads many cache lines, so its share of the next strip can have several too.
  static void prefetch(Microkernel &microkernel, const Index &iteration) {
    Emitter &e = microkernel.e;
    const TileOperands &operands = microkernel.operands;
    if (!operands.prefetch)
      return;
    Index share(e, operands.prefetchStride);
    Value start = e.advance(operands.prefetch, e.getI8Type(), iteration * share);
    e.loop(e.size(0), share, QC_ALIGNMENT,
           [&](const Index &at) { e.prefetch(e.advance(start, e.getI8Type(), at)); });
  }

  void emitBody(Microkernel &microkernel) const {
    Emitter &e = microkernel.e;
    const Geometry &geometry = microkernel.geometry;
    Value state = microkernel.operands.auxiliary;
    auto forEachPart = [&](function_ref<void(int64_t, int64_t)> body) {
      for (int64_t half : llvm::seq(microkernel.rows / MatrixUnit::kRows))
        for (int64_t panel : llvm::seq(panels.tile.panels))
          body(half, panel);
    };
    forEachPart([&](int64_t half, int64_t panel) {
      Value initial = microkernel.operands.initialSums;
      if (!initial)
        return unit.zero(e, state, getSumRegister(half, panel));
      unit.load(e, state, getSumRegister(half, panel),
                {e.advance(initial, e.getI32Type(), e.size(panel * kPanelColumns)), e.size(0)});
    });
    microkernel.forEachIteration({}, [&](const Index &inSegment, const Index &at, ValueRange) {
      forEachPart([&](int64_t half, int64_t panel) {
        if (panel == 0)
          unit.load(e, state, getLhsRegister(half),
                    {microkernel.getLhs(half * MatrixUnit::kRows, inSegment),
                     e.size(microkernel.operands.layout.rowStride)});
        if (half == 0)
          unit.load(e, state, getRhsRegister(panel),
                    {microkernel.getRhs(panel * kPanelColumns, at * geometry.unroll),
                     e.size(kPanelColumns * geometry.tupleSize)});
        unit.accumulate(e, state, getSumRegister(half, panel), getLhsRegister(half),
                        getRhsRegister(panel));
      });
      prefetch(microkernel, at);
      return Values();
    });
    forEachPart([&](int64_t half, int64_t panel) {
      unit.store(e, state, getSumRegister(half, panel),
                 {microkernel.getSums(half * MatrixUnit::kRows, panel * kPanelColumns),
                  e.size(microkernel.operands.sumsStride * int64_t{sizeof(int32_t)})});
    });
  }

  const Panels &panels;
  const MatrixUnit &unit;
  VectorTileEmitter lowTiles;
  /// The height is zero until the unit is configured.
  Value state, currentHeight;
};

class MatrixMultiplier final : public Multiplier {
public:
  MatrixMultiplier(const MatrixUnit &unit, std::shared_ptr<const Multiplier> vectors)
      : Multiplier({Geometry::Lhs::U8,
                    /*lanes=*/16,
                    /*tupleSize=*/4,
                    {{32, 2}, {32, 1}},
                    /*unroll=*/16,
                    /*hasEachHeight=*/false}),
        unit(unit), vectors(std::move(vectors)) {}

  bool takesInitialSums() const override { return true; }

  std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const override {
    const Panels &panels = setup.panels;
    if (panels.segments == 1 && (kMostTermsInVectors - panels.segmentLength).isKnownNonNegative())
      return std::make_unique<VectorTileEmitter>(e, setup, *vectors, panels.tile.rows);
    return std::make_unique<MatrixTileEmitter>(e, setup, unit, *vectors);
  }

private:
  const MatrixUnit &unit;
  std::shared_ptr<const Multiplier> vectors;
};

} // namespace

std::shared_ptr<const Multiplier>
qc::makeMatrixMultiplier(const MatrixUnit &unit, std::shared_ptr<const Multiplier> vectors) {
  return std::make_shared<MatrixMultiplier>(unit, std::move(vectors));
}
