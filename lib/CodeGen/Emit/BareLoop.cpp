#include "BareLoop.h"

#include "KernelEmitter.h"
#include "quantc/CodeGen/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// With rows of this many bytes a panel is 4 KB, and a tile's operands fit any first-level cache.
static constexpr int64_t kDepthBytes = 256;
static constexpr int64_t kRepeats = 1024;

static Value allocateZeros(Emitter &e, int64_t bytes) {
  Value memory = e.allocate(e.getI8Type(), bytes);
  VectorType type = e.getVectorType(e.getI8Type());
  e.loop(e.size(0), e.size(bytes), kLanes, [&](const Index &at) {
    e.store(e.constant(type, 0), e.advance(memory, e.getI8Type(), at));
  });
  return memory;
}

void codegen::emitBareLoop(ImplicitLocOpBuilder &builder, FunctionLibrary &library,
                           const Multiplier &multiplier) {
  const Geometry &geometry = multiplier.geometry;
  int64_t depth = kDepthBytes / geometry.getElementBytes();
  Tile tile = geometry.tiles.front();
  Panels panels = {&geometry, tile, depth, /*segments=*/1, tile.getColumns()};
  KernelEmitter e(library, builder.getLoc(), "bare_loop", {});
  TileOperands operands = {{depth},
                           allocateZeros(e, tile.rows * kDepthBytes),
                           allocateZeros(e, tile.getColumns() * kDepthBytes),
                           e.size(panels.getIterations()),
                           e.allocate(e.getI32Type(), tile.rows * tile.getColumns()),
                           tile.getColumns()};
  std::unique_ptr<TileEmitter> tiles =
      multiplier.start(e, {panels, {tile.rows}, tile.getColumns()});
  Index zero = e.size(0);
  e.loop(zero, e.size(kRepeats), 1, [&](const Index &) {
    tiles->multiply({zero, zero, e.size(tile.rows), operands}, {zero, zero, operands.panels},
                    operands);
  });
  tiles->finish();
  // Sums that nothing reads would be optimized away.
  e.failIf(e.load(e.getI1Type(), operands.sums));
  plan::BareLoopOp::create(builder, e.finishKernel().function.getName(),
                           kRepeats * tile.rows * tile.getColumns() * depth,
                           geometry.getLhsType(builder.getContext()));
}
