#include "WinogradKernel.h"

#include "Kernels.h"
#include "RowBlocks.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using namespace mlir::qc::winograd;
using Values = Emitter::Values;

/// The results of this many patches stay in the first-level cache until the epilogue reads them.
static constexpr int64_t kLongestRun = 16;

static int64_t roundUp(int64_t value, int64_t step) {
  return llvm::divideCeilSigned(value, step) * step;
}

static bool holdsFloats(Value vector) { return getElementTypeOrSelf(vector).isF32(); }

Value TermArithmetic::add(Value a, Value b) const {
  return holdsFloats(a) ? e.make<arith::AddFOp>(a, b) : e.make<arith::AddIOp>(a, b);
}

Value TermArithmetic::sub(Value a, Value b) const {
  return holdsFloats(a) ? e.make<arith::SubFOp>(a, b) : e.make<arith::SubIOp>(a, b);
}

WinogradEmitter::WinogradEmitter(NestEmitter &e, plan::WinogradOp op, const Multiplier &multiplier,
                                 int64_t rowStep)
    : e(e), op(op), multiplier(multiplier), geometry(multiplier.geometry),
      tile{op.getSchedule().getTileRows(), op.getSchedule().getTilePanels()},
      channels(op.getChannels()), columns(tile.getColumns()),
      lanes(e.target.floatMultiplier->geometry.lanes), rowLength(roundUp(channels, rowStep)),
      maxPatches(op.getSchedule().getBlockRows()),
      panels{&geometry, tile, channels, /*segments=*/1, e.shape.back()},
      inputs(reservePlanes(geometry.getLhsType(e.getContext()), maxPatches * rowLength)),
      sums(reservePlanes(inputs.element.isF32() ? inputs.element : e.getI32Type(),
                         op.getSchedule().getSweep() * maxPatches * columns)),
      input(Access::of(op.getInput())), lineAxis(e.shape.size() - 3),
      outerShape(ArrayRef(e.shape).take_front(lineAxis)),
      patchShape{Dim::ceilDiv(e.shape[lineAxis], kPatch),
                 Dim::ceilDiv(e.shape[lineAxis + 1], kPatch)} {
  // Small pictures of one batch share a block, and so one pass over the weights.
  while (!outerShape.empty() && Access::of(op.getPanels()).strides[outerShape.size() - 1] == 0)
    patchShape.insert(patchShape.begin(), outerShape.pop_back_val());
}

Value WinogradEmitter::reserve(int64_t bytes) {
  Value start = e.advance(e.getScratch(), e.getI8Type(), e.size(scratchBytes));
  scratchBytes += roundUp(bytes, QC_ALIGNMENT);
  return start;
}

/// A gap of one cache line keeps the matrices from competing for the same sets of the cache.
Planes WinogradEmitter::reservePlanes(Type element, int64_t elements) {
  int64_t width = getByteWidth(element);
  int64_t stride = roundUp(elements, QC_ALIGNMENT) + QC_ALIGNMENT / width;
  return {e, element, reserve(kTerms * stride * width), stride};
}

Value WinogradEmitter::locateSums(const Index &term, const SumPosition &at) const {
  return sums.at(term, (at.strip * blockPatches + at.patch) * columns + at.column);
}

Value WinogradEmitter::loadSums(int64_t term, const SumPosition &at) {
  return e.load(VectorType::get(lanes, sums.element), locateSums(e.size(term), at));
}

Values WinogradEmitter::transformSums(function_ref<Value(int64_t)> read) {
  Values results(kPatch * kPatch);
  winograd::transformSums(TermArithmetic{e}, read,
                          [&](int64_t pixel, Value result) { results[pixel] = result; });
  return results;
}

/// Blocks are whole tiles, so only the last tile can be lower. Each height takes a microkernel, so
/// there is at most one more: that for all patches, or else that for one picture's. Other heights
/// are rounded up, and the rows past the last patch give sums that nothing reads.
SmallVector<int64_t> WinogradEmitter::listTileHeights() const {
  int64_t inPicture = product(ArrayRef(patchShape).take_back(2)).getConstant().value_or(0);
  int64_t rest = product(patchShape).getConstant().value_or(inPicture) % tile.rows;
  if (rest == 0)
    return {tile.rows};
  return {tile.rows, rest};
}

void WinogradEmitter::emit() {
  SizeTable &sizes = e.getLibrary().getSizes();
  if (product(e.shape) == 0)
    return e.forEachTask(e.shape, [](ArrayRef<Index>) {});
  Dim patches = product(patchShape), strips = panels.getStrips();
  Dim allTiles = sizes.abbreviate("tiles", Dim::ceilDiv(patches, tile.rows));
  Dim fewestBlocks = Dim::ceilDiv(allTiles, maxPatches / tile.rows);
  // Where a run has fewer patches than a block may, the sums of more strips fit their place.
  blockPatches =
      sizes.abbreviate("block_rows", Dim::max(Dim::min(allTiles * tile.rows, maxPatches), 1));
  bool isFloat = op.getType().getElementType().isF32();
  Dim mostStrips =
      isFloat ? Dim::floorDiv(op.getSchedule().getSweep() * maxPatches, blockPatches) : 1;
  Dim wanted = countWantedTasks(sizes);
  // Each block reads all the weights, and a thread may transform its inputs again for each sweep.
  // So if the weights are large and the blocks few, a thread gets only one task.
  if (isFloat && op.getSchedule().getPrefetchWeights())
    wanted = Dim::min(wanted, getThreadCount() * Dim::max(fewestBlocks - 1, 1));
  wanted = sizes.abbreviate("tasks", Dim::ceilDiv(wanted, Dim::max(product(outerShape), 1)));
  // The tasks come from shorter sweeps first, and each thread should get equally many of those.
  Dim sharers =
      sizes.abbreviate("sharers", Dim::max(Dim::ceilDiv(wanted, Dim::max(fewestBlocks, 1)), 1));
  Dim sweeps = sizes.abbreviate(
      "sweeps",
      Dim::min(Dim::ceilDiv(Dim::ceilDiv(strips, mostStrips), sharers) * sharers, strips));
  Dim blocks = sizes.abbreviate(
      "blocks", Dim::min(Dim::max(fewestBlocks, Dim::ceilDiv(wanted, strips)), allTiles));
  Dims grid = outerShape;
  grid.append({blocks, sweeps});
  tiles = multiplier.start(e, {panels, listTileHeights(), columns});

  Value hasInputs = e.makeVariable(e.getI1Type());
  e.forEachTask(grid, [&](SmallVector<Index> task) {
    Index sweep = task.pop_back_val(), number = task.pop_back_val();
    // The blocks differ by at most one tile, and the sweeps by at most one strip.
    auto findPatch = [&](const Index &block) { return block * allTiles / blocks * tile.rows; };
    Index patch = findPatch(number), strip = sweep * strips / sweeps;
    Block block = {task, patch, findPatch(number + 1).min(patches) - patch, strip,
                   (sweep + 1) * strips / sweeps - strip};
    // The tasks of a block follow each other, so only the first need transform its inputs.
    e.when(
        e.make<arith::AndIOp>(e.size(0).isLess(sweep), e.load(e.getI1Type(), hasInputs)), [] {},
        [&] { transformInputs(block); });
    e.store(e.constant(e.getI1Type(), 1), hasInputs);
    multiply(block);
    finish(block);
  });
  tiles->finish();
  e.reserveScratch(scratchBytes);
}

void WinogradEmitter::forEachRun(const Block &block, RunBody body) {
  e.loopWithVaryingStep(e.size(0), block.patches, {}, [&](const Index &first, ValueRange) {
    SmallVector<Index> corner = block.outer;
    corner.append(e.delinearize(block.firstPatch + first, patchShape));
    Index count =
        (e.size(patchShape.back()) - corner.back()).min(block.patches - first).min(kLongestRun);
    for (size_t axis : {lineAxis, lineAxis + 1})
      corner[axis] = corner[axis] * kPatch;
    body(corner, first, count);
    return std::pair(first + count, Values());
  });
}

/// Where a patch's inputs lie along one axis. If the patch has only one result there, its last
/// input does not exist, and plays no part in that result.
SmallVector<Index> WinogradEmitter::findInputs(size_t axis, const Index &first) {
  bool isWhole = e.shape[axis].divideExactly(kPatch).has_value();
  return llvm::map_to_vector(llvm::seq(kSide), [&](int64_t each) {
    Index position = first + each;
    return (each < kWindow || isWhole ? position : position.min(e.shape[axis] + 1)) *
           input.strides[axis];
  });
}

void WinogradEmitter::transformInputs(const Block &block) {
  forEachRun(block, [&](ArrayRef<Index> corner, const Index &first, const Index &count) {
    Value picture = e.getAddress(input, corner.take_front(lineAxis));
    SmallVector<Index> down = findInputs(lineAxis, corner[lineAxis]);
    e.loop(e.size(0), count, 1, [&](const Index &patch) {
      SmallVector<Index> across = findInputs(lineAxis + 1, corner[lineAxis + 1] + patch * kPatch);
      transformPatch(
          [&](int64_t pixel, const Index &channel) {
            return e.advance(picture, input.element,
                             down[pixel / kSide] + across[pixel % kSide] + channel);
          },
          first + patch);
    });
  });
  finishInputs(block);
}

void WinogradEmitter::multiply(const Block &block) {
  Planes weights = prepareWeights(block);
  Index zero = e.size(0), tileCount = (block.patches + (tile.rows - 1)) / tile.rows;
  Index iterations = tileCount * panels.getIterations();
  e.loop(zero, e.size(kTerms), 1, [&](const Index &term) {
    e.loop(zero, block.strips, 1, [&](const Index &strip) {
      // Each call of the microkernel prefetches an equal part.
      auto [next, bytes] = findNextWeights(block, term, strip);
      Index stride = (iterations + (bytes - 1)) / iterations;
      e.loop(zero, tileCount, 1, [&, next = next](const Index &number) {
        Index row = number * tile.rows;
        TileOperands operands = {{rowLength},
                                 inputs.at(term, row * rowLength),
                                 weights.at(term, strip * panels.getStripElements()),
                                 e.size(panels.getIterations()),
                                 locateSums(term, {row, strip, zero}),
                                 columns};
        if (op.getSchedule().getPrefetchWeights()) {
          operands.prefetch =
              e.advance(next, e.getI8Type(), number * stride * panels.getIterations());
          operands.prefetchStride = stride;
        }
        Index lowest = e.size(listTileHeights().back());
        Index height(e, e.select(lowest.isLess(block.patches - row), e.size(tile.rows), lowest));
        tiles->multiply({zero, row, height, operands}, {zero, zero, operands.panels}, operands);
      });
    });
  });
}

/// A run of patches gives two lines of results.
void WinogradEmitter::finish(const Block &block) {
  int64_t lineLength = kPatch * kLongestRun * columns;
  Type element = getElementTypeOrSelf(op.getType());
  Value results = reserve(kPatch * lineLength * getByteWidth(element));
  auto getResults = [&](const Index &line, const Index &offset) {
    return e.advance(results, element, line * lineLength + offset);
  };
  forEachRun(block, [&](ArrayRef<Index> corner, const Index &first, const Index &count) {
    Index lines = (e.size(e.shape[lineAxis]) - corner[lineAxis]).min(kPatch);
    Index pixels = (e.size(e.shape[lineAxis + 1]) - corner[lineAxis + 1]).min(count * kPatch);
    e.loop(e.size(0), block.strips, 1, [&](const Index &strip) {
      e.loop(e.size(0), count, 1, [&](const Index &patch) {
        e.loop(e.size(0), e.size(columns), lanes, [&](const Index &column) {
          Values square = finishPatch(block, {first + patch, strip, column});
          for (int64_t at : llvm::seq(kPatch * kPatch))
            e.store(square[at], getResults(e.size(at / kPatch),
                                           (patch * kPatch + at % kPatch) * columns + column));
        });
      });
      e.loop(e.size(0), lines, 1, [&](const Index &line) {
        SmallVector<Index> point(corner);
        point[lineAxis] = corner[lineAxis] + line;
        point.push_back((block.firstStrip + strip) * columns);
        e.finishTile(point, pixels, getResults(line, e.size(0)), columns);
      });
    });
  });
}

LogicalResult codegen::checkSchedule(plan::WinogradOp op, const Target &target) {
  const Multiplier &multiplier = op.getPanels().getType().getElement().isF32()
                                     ? *target.floatMultiplier
                                     : *target.int16Multiplier;
  Tile tile = {op.getSchedule().getTileRows(), op.getSchedule().getTilePanels()};
  if (!llvm::is_contained(multiplier.geometry.tiles, tile))
    return op.emitOpError() << "has a tile that " << target.name << " lacks";
  if (!op.getType().getElementType().isF32() && op.getSchedule().getSweep() != 1)
    return op.emitOpError("transforms weights of bytes for only one strip at a time");
  return success();
}
