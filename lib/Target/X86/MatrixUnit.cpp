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

namespace {

class MatrixTileEmitter final : public TileEmitter {
public:
  MatrixTileEmitter(Emitter &e, const ProductSetup &given, const MatrixUnit &unit)
      : TileEmitter(e, given), panels(setup.panels), unit(unit),
        state(e.allocate(e.getI8Type(), MatrixUnit::kStateBytes)),
        currentHeight(e.allocate(e.getI64Type(), 1)) {
    e.store(e.size(0), currentHeight);
  }

  /// Configures the unit for the tile's height, so that nothing is read past the left operand.
  void multiply(const TileRows &tile, const Strip &, const TileOperands &given) override {
    Value current = e.load(e.getI64Type(), currentHeight);
    e.when(e.make<arith::CmpIOp>(arith::CmpIPredicate::ne, current, tile.height), [&] {
      Values rows(MatrixUnit::kRegisters, e.size(MatrixUnit::kRows));
      for (int64_t half : {0, 1}) {
        Index left = (tile.height + -half * MatrixUnit::kRows).min(MatrixUnit::kRows);
        rows[getLhsRegister(half)] = rows[getSumRegister(half, 0)] = rows[getSumRegister(half, 1)] =
            e.make<arith::MaxSIOp>(left, e.size(1));
      }
      unit.configure(e, state, rows);
      e.store(tile.height, currentHeight);
    });
    TileOperands operands = given;
    operands.auxiliary = state;
    sum(tile.height, operands);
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
  void finish() override { unit.release(e); }

private:
  void emitBody(Microkernel &microkernel) const {
    Emitter &e = microkernel.e;
    const Geometry &geometry = microkernel.geometry;
    Value state = microkernel.operands.auxiliary;
    auto forEachPart = [&](function_ref<void(int64_t, int64_t)> body) {
      for (int64_t half : llvm::seq(microkernel.rows / MatrixUnit::kRows))
        for (int64_t panel : llvm::seq(panels.tile.panels))
          body(half, panel);
    };
    forEachPart(
        [&](int64_t half, int64_t panel) { unit.zero(e, state, getSumRegister(half, panel)); });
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
  Value state, currentHeight;
};

class MatrixMultiplier final : public Multiplier {
public:
  explicit MatrixMultiplier(const MatrixUnit &unit)
      : Multiplier({Geometry::Lhs::U8,
                    /*lanes=*/16,
                    /*tupleSize=*/4,
                    {{32, 2}, {32, 1}},
                    /*unroll=*/16,
                    /*hasEachHeight=*/false}),
        unit(unit) {}

  bool prefetches() const override { return false; }

  std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const override {
    return std::make_unique<MatrixTileEmitter>(e, setup, unit);
  }

private:
  const MatrixUnit &unit;
};

} // namespace

std::shared_ptr<const Multiplier> qc::makeMatrixMultiplier(const MatrixUnit &unit) {
  return std::make_shared<MatrixMultiplier>(unit);
}
