#include "FloatDot.h"

#include "RegisterDot.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

namespace {

/// With few columns, most lanes of the usual microkernel would be idle. Here a register holds one
/// column of the tile, with a lane for each row. For that, the left operand is transposed as it is
/// read, one square of `lanes` x `lanes` floats at a time.
class FewColumnsEmitter final : public RegisterTileEmitter {
public:
  using RegisterTileEmitter::RegisterTileEmitter;

private:
  void callMicrokernel(const Index &height, const TileOperands &given) override {
    TileOperands operands = given;
    operands.height = height;
    Microkernel::call(e, setup.panels, setup.panels.tile.rows, operands, emitBody,
                      llvm::formatv("columns_{0}_of_{1}", setup.panels.columns.str(),
                                    setup.panels.segmentLength.str()));
  }

  static void emitBody(Microkernel &microkernel) {
    Emitter &e = microkernel.e;
    int64_t side = microkernel.geometry.lanes,
            length = *microkernel.panels.segmentLength.getConstant();
    auto type = VectorType::get(side, e.getF32Type());
    auto addSquare = [&](const Index &segment, const Index &start, int64_t skipped, Values sums) {
      Values terms = transposeSquare(e, llvm::map_to_vector(llvm::seq(side), [&](int64_t row) {
                                       return e.load(type, microkernel.getLhs(row, start));
                                     }));
      for (int64_t term : llvm::seq(skipped, side)) {
        microkernel.prefetch(segment + start + term);
        for (auto [column, sum] : llvm::enumerate(sums)) {
          Value rhs = microkernel.loadRhs(static_cast<int64_t>(column), segment + start + term, 1);
          sum = e.make<math::FmaOp>(terms[term], e.splat(e.make<vector::ExtractOp>(rhs, 0), side),
                                    sum);
        }
      }
      return sums;
    };
    Values zeros(*microkernel.panels.columns.getConstant(), e.constant(type, 0));
    Values sums = microkernel.forEachSegment(zeros, [&](const Index &segment, ValueRange before) {
      int64_t rest = length % side;
      Values next =
          e.loop(e.size(0), e.size(length - rest), side, before,
                 [&](const Index &at, ValueRange old) { return addSquare(segment, at, 0, old); });
      // The last square starts earlier so that it is whole, and skips the terms already added.
      return rest == 0 ? next : addSquare(segment, e.size(length - side), side - rest, next);
    });
    sums.resize(side, zeros.front());
    Values rows = transposeSquare(e, sums);
    for (int64_t row : llvm::seq(microkernel.rows))
      e.store(rows[row], microkernel.getSums(row, 0));
  }
};

class FloatDot final : public Multiplier {
public:
  using Multiplier::Multiplier;

  bool canInterleave() const override { return geometry.lanes == kLanes; }
  std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const override {
    if (setup.hasFewColumns)
      return std::make_unique<FewColumnsEmitter>(e, setup, dot);
    return std::make_unique<RegisterTileEmitter>(e, setup, dot);
  }

private:
  // Unlike vector.fma, math.fma must round once, which gives every target the same bits.
  Dot dot = {[](ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs) -> Value {
    return math::FmaOp::create(builder, lhs, rhs, sums);
  }};
};

} // namespace

std::shared_ptr<const Multiplier> qc::makeFloatDot(int64_t lanes, std::vector<Tile> tiles) {
  return std::make_shared<FloatDot>(
      Geometry{Geometry::Lhs::F32, lanes, /*tupleSize=*/1, std::move(tiles)});
}
