// Every choice of how to compute a product. Gemm.h says what is possible, and this file what pays.

#include "Gemm.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/CodeGen/Support/ChoiceLog.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Interpreter/Winograd.h"

namespace mlir::qc {
#define GEN_PASS_DEF_SCHEDULEPRODUCTSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using plan::Algorithm;

/// With this many rows sharing them, fetching the weights takes little of a task's time.
static constexpr int64_t kMostBlockRows = 384;

/// Whether a size is at least `least`, or could be in some run.
static bool mayReach(const Dim &size, int64_t least) { return !(size - least).isKnownNegative(); }

/// The length of a line of pixels, once plan-simplify-nests has merged the nest's axes.
static Dim countPixelsInLine(plan::NestOp nest) {
  Dims shape = nest.getDims();
  auto layouts =
      llvm::map_to_vector(nest.getOps<plan::ViewOp>(), std::mem_fn(&plan::ViewOp::getLayout));
  collapseAxes(shape, layouts, /*keep=*/1);
  return shape.size() < 2 ? 1 : shape.end()[-2];
}

/// The tile that takes the least time for a row with this many columns. A wide tile wastes more on
/// padding, and a small one loads more operands for each instruction.
static Tile chooseTile(const Geometry &geometry, const Dim &columns, const Rates &rates) {
  int64_t likelyColumns = std::max<int64_t>(columns.getConstant().value_or(kUsualLength), 1);
  auto estimate = [&](const Tile &tile) {
    Work<double> work;
    work.multiplyAdds = static_cast<double>(llvm::alignTo(likelyColumns, tile.getColumns()));
    work.operandLoads = work.multiplyAdds * (static_cast<double>(tile.rows + tile.panels) /
                                             static_cast<double>(tile.rows * tile.panels));
    return estimateTime(work, rates);
  };
  return *llvm::min_element(
      geometry.tiles, [&](const Tile &a, const Tile &b) { return estimate(a) < estimate(b); });
}

namespace {

/// A `#plan.schedule` while it is being filled in.
struct Schedule {
  plan::ScheduleAttr toAttr(MLIRContext *context) const {
    return plan::ScheduleAttr::get(context, algorithm, tile.rows, tile.panels, sweep, blockRows,
                                   blockDepth, evenTiles, fewColumns, prefetchWeights, prefetchRows,
                                   interleaved, initialSums);
  }

  /// For the log.
  std::string describe() const {
    return llvm::formatv("tiles of {0} x {1}, tasks of up to {2} x {3}", tile.rows,
                         tile.getColumns(), blockRows, sweep * tile.getColumns());
  }

  Algorithm algorithm = Algorithm::Direct;
  Tile tile = {};
  int64_t sweep = 1, blockRows = 1, blockDepth = 0;
  bool evenTiles = false, fewColumns = false, prefetchWeights = false, prefetchRows = false;
  bool interleaved = false, initialSums = false;
};

class GemmScheduler {
public:
  GemmScheduler(plan::ProductOp op, const Gemm &gemm, const Caches &caches, const ChoiceLog &log)
      : op(op), gemm(gemm), geometry(gemm.multiplier.geometry), caches(caches), log(log) {}

  void run() {
    std::string reason = chooseAlgorithm();
    if (op.getWinograd())
      scheduleWinogradOfFloats();
    else if (schedule.algorithm == Algorithm::Winograd)
      scheduleWinogradOfBytes();
    else if (schedule.algorithm == Algorithm::Packed)
      schedulePacked();
    else if (op.getIndices())
      scheduleIndexed();
    else
      scheduleTiles();
    op.setScheduleAttr(schedule.toAttr(op.getContext()));

    std::string sizes = llvm::formatv("M = {0}, N = {1}, K = {2}", gemm.countRows().getLabel(),
                                      gemm.shape.back().getLabel(), gemm.depth.getLabel());
    log.record(op, stringifyEnum(schedule.algorithm), sizes + "; " + schedule.describe(), reason);
    if (schedule.blockDepth != 0)
      log.record(op, "k_blocking", "blocks of " + Twine(schedule.blockDepth) + " terms",
                 "too few whole rows would fit the second-level cache");
    if (schedule.fewColumns)
      log.record(op, "few_columns", "a row in each lane",
                 "the columns would leave most lanes idle");
  }

private:
  /// Takes the first algorithm that is possible and pays, and returns why.
  std::string chooseAlgorithm() {
    auto choose = [&](Algorithm algorithm, const Twine &reason) {
      schedule.algorithm = algorithm;
      return reason.str();
    };
    if (gemm.packed)
      return choose(Algorithm::Packed,
                    "the weights are codes of " + Twine(gemm.packed->bits) + " bits");
    if (op.getWinograd())
      return choose(Algorithm::Winograd, "the op asks for it");
    std::optional<StringRef> notWinograd = rejectWinograd();
    if (!notWinograd)
      return choose(Algorithm::Winograd, "it saves 5 of 9 multiply-adds");
    std::optional<StringRef> notDirect = gemm.findObstacle(Algorithm::Direct);
    if (!notDirect)
      return choose(Algorithm::Direct, "each row is contiguous");
    std::optional<StringRef> notSegments = rejectSegments();
    std::string rejected =
        "not direct, as " + notDirect->str() + "; not winograd, as " + notWinograd->str();
    if (!notSegments)
      return choose(Algorithm::Segments, rejected);
    return choose(Algorithm::Im2col, rejected + "; not segments, as " + *notSegments);
  }

  std::optional<StringRef> rejectWinograd() {
    constexpr int64_t kFewestChannels = 16, kFewestColumns = 16, kShortestSide = 8;
    if (std::optional<StringRef> obstacle = gemm.findObstacle(Algorithm::Winograd))
      return obstacle;
    const Dim *sizes = gemm.shape.end();
    if (!mayReach(op.getDepth().toDims().back(), kFewestChannels) ||
        !mayReach(sizes[-1], kFewestColumns) || !mayReach(sizes[-2], kShortestSide) ||
        !mayReach(sizes[-3], kShortestSide))
      return "the layer is too small to outweigh the transforms";
    return std::nullopt;
  }

  std::optional<StringRef> rejectSegments() const {
    if (std::optional<StringRef> obstacle = gemm.findObstacle(Algorithm::Segments))
      return obstacle;
    if (!mayReach(gemm.getSegments(Algorithm::Segments).length,
                  2 * geometry.tupleSize * geometry.unroll))
      return "they are so short that they would be mostly padding";
    return std::nullopt;
  }

  /// The transformed inputs of a row block may take a quarter of the second-level cache. But with
  /// too few patches in a block, transforming the weights would take much of a task's time.
  void scheduleWinogradOfBytes() {
    constexpr int64_t kFewestPatches = 56, kMostPatches = 112, kTaps = 9;
    const Geometry &words = gemm.target.int16Multiplier->geometry;
    schedule.tile = chooseTile(words, gemm.shape.back(), gemm.target.rates);
    int64_t channels = evaluateDim(op.getDepth().toDims().back(), {});
    int64_t registerWords = words.lanes * words.tupleSize;
    int64_t patchBytes = winograd::kTerms * words.getElementBytes() *
                         llvm::divideCeilSigned(channels, registerWords) * registerWords;
    int64_t patches = std::clamp(caches.level2 / 4 / patchBytes, kFewestPatches, kMostPatches);
    schedule.blockRows = llvm::divideCeilSigned(patches, schedule.tile.rows) * schedule.tile.rows;
    // Fewer weights than this stay in the cache from one row block to the next.
    schedule.prefetchWeights =
        kTaps * channels * evaluateDim(gemm.shape.back(), {}) > caches.level2 / 8;
  }

  /// If the transformed weights stay in the cache, a block is one tile, so that its inputs and sums
  /// do too, and it is the picture that is prefetched. Otherwise many patches share each pass over
  /// the weights, and a sweep takes as many strips as leave their sums in half of the cache.
  void scheduleWinogradOfFloats() {
    constexpr int64_t kFewestPatches = 48, kMostPatches = 112, kSumBytes = 4, kSweepColumns = 64;
    const Dim *sizes = gemm.shape.end();
    int64_t columns = evaluateDim(sizes[-1], {});
    int64_t patchBytes = winograd::kTerms * evaluateDim(op.getDepth().toDims().back(), {}) *
                         geometry.getElementBytes();
    int64_t patches = std::clamp(4 * caches.level2 / patchBytes, kFewestPatches, kMostPatches);
    int64_t inPicture =
        (Dim::ceilDiv(sizes[-3], winograd::kPatch) * Dim::ceilDiv(sizes[-2], winograd::kPatch))
            .getConstant()
            .value_or(patches);
    bool isCached = patchBytes * columns <= caches.level2 / 2;
    schedule.prefetchRows = isCached;
    schedule.prefetchWeights = !isCached;

    // An iteration prefetches one cache line, so a strip needs a tile for each of its panels.
    Geometry fitting = geometry;
    llvm::erase_if(fitting.tiles, [&](const Tile &tile) {
      return !isCached && tile.panels > llvm::divideCeilSigned(inPicture, tile.rows);
    });
    Tile tile = schedule.tile =
        chooseTile(fitting.tiles.empty() ? geometry : fitting, columns, gemm.target.rates);
    schedule.blockRows =
        isCached ? tile.rows : llvm::divideCeilSigned(patches, tile.rows) * tile.rows;
    int64_t sweepColumns =
        isCached ? kSweepColumns
                 : caches.level2 / 2 / (winograd::kTerms * kSumBytes * schedule.blockRows);
    schedule.sweep = std::max<int64_t>(
        llvm::divideCeilSigned(std::min(sweepColumns, columns), tile.getColumns()), 1);
  }

  /// The rows of a block stay in the cache while each strip of the weights passes them once.
  void schedulePacked() {
    constexpr int64_t kBlockRows = 128;
    schedule.tile = chooseTile(geometry, gemm.shape.back(), gemm.target.rates);
    schedule.blockRows = kBlockRows;
    schedule.prefetchWeights = true;
  }

  /// Each matrix meets few rows, so the time goes to fetching the weights.
  void scheduleIndexed() {
    schedule.tile = chooseTile(geometry, gemm.shape.back(), gemm.target.rates);
    Panels panels = gemm.getPanels(schedule.tile, gemm.getSegments(schedule.algorithm));
    schedule.sweep = chooseSweep(panels);
    schedule.blockRows = chooseBlockRows(panels);
    schedule.prefetchWeights = gemm.multiplier.prefetches();
  }

  void scheduleTiles() {
    constexpr int64_t kFewColumns = 4, kLowestEvenTile = 5, kHighestEvenTile = 8;
    Segments segments = gemm.getSegments(schedule.algorithm);
    schedule.tile = chooseTile(geometry, gemm.shape.back(), gemm.target.rates);
    schedule.fewColumns = gemm.getPanels(schedule.tile, segments).canLayLanesAlongRows() &&
                          geometry.lanes > kFewColumns &&
                          !mayReach(gemm.shape.back(), kFewColumns + 1);
    if (schedule.fewColumns)
      schedule.tile = geometry.getFewColumnsTile();
    else
      schedule.blockDepth = chooseBlockDepth(segments.length);
    if (schedule.blockDepth != 0)
      segments = segments.cut(schedule.blockDepth);
    // A tile of one or two rows waits for its loads and its own sums. Tiles lower than these gain
    // little from avoiding that, and higher ones seldom leave so few rows.
    schedule.evenTiles = geometry.hasEachHeight && schedule.tile.rows >= kLowestEvenTile &&
                         schedule.tile.rows <= kHighestEvenTile;

    Panels panels = gemm.getPanels(schedule.tile, segments);
    schedule.sweep = chooseSweep(panels);
    schedule.blockRows = chooseBlockRows(panels);
    choosePrefetches(panels);
    if (schedule.blockDepth == 0 && !schedule.fewColumns && !gemm.hasInt64Sums)
      scheduleEpilogue(panels);
  }

  /// Interleaving adds code, so it needs several whole tiles, and an epilogue that is a fair share
  /// of their time. It makes an integer addition free, unless the multiplications are very few.
  void scheduleEpilogue(const Panels &panels) {
    constexpr int64_t kFewestIterations = 4, kIterationsPerOp = 28, kFewestTiles = 5;
    constexpr int64_t kIterationsToHideOffsets = 12;
    const Tile &tile = schedule.tile;
    int64_t iterations = (panels.getIterations() * panels.segments).getConstant().value_or(0);
    plan::NestOp nest = op.getParentOp();
    int64_t ops = nest.countComputations();
    // Tiles follow each other from line to line if all are equally high.
    Dim line = countPixelsInLine(nest);
    int64_t length = std::max<int64_t>(line.getConstant().value_or(1), 1);
    if (length >= tile.rows - 1 && length % llvm::divideCeilSigned(length, tile.rows) == 0)
      line = gemm.countRows();
    schedule.interleaved =
        gemm.multiplier.canInterleave() && ops > 1 && iterations >= kFewestIterations &&
        iterations <= kIterationsPerOp * ops && mayReach(line, kFewestTiles * tile.rows) &&
        mayReach(gemm.shape.back(), tile.getColumns());
    schedule.initialSums =
        gemm.multiplier.takesInitialSums() &&
        (!gemm.multiplier.canInterleave() || iterations < kIterationsToHideOffsets);
    if (schedule.interleaved)
      log.record(op, "interleaved", "each tile finishes the one before it",
                 "the epilogue can use the pipes that the multiplications leave idle");
  }

  /// Returns zero for no K blocking. Blocking pays once the rows are so long that fewer than
  /// kFewestRows fit half of the second-level cache, unless they all fit one tile.
  int64_t chooseBlockDepth(const Dim &segmentLength) const {
    constexpr int64_t kFewestRows = 128, kFloatBytes = sizeof(float);
    if (!gemm.isFloat() || !gemm.hasConstantWeights() ||
        evaluateDim(gemm.depth, {}) * kFloatBytes * kFewestRows <= caches.level2 / 2 ||
        !mayReach(gemm.countRows(), schedule.tile.rows + 1))
      return 0;
    // One block of a panel may take three quarters of the first-level cache.
    int64_t longest = std::max<int64_t>(caches.level1 * 3 / 4 / (kPanelColumns * kFloatBytes), 1);
    int64_t whole = evaluateDim(segmentLength, {}), depth = std::min(whole, longest);
    while (whole % depth != 0)
      --depth;
    // Much shorter blocks would spend their time on loading and storing the sums.
    return depth < longest / 4 ? 0 : depth;
  }

  /// With a short depth, most of the time goes to the epilogue and to memory. Both do better on
  /// long rows of results. So a sweep takes as many strips as leave its weights in half of the
  /// first-level cache, and its sums in a quarter.
  int64_t chooseSweep(const Panels &panels) const {
    constexpr int64_t kMostColumns = 256, kBlockedColumns = 128, kSumBytes = 4;
    const Tile &tile = schedule.tile;
    int64_t stripBytes =
        panels.getStripElements().getConstant().value_or(0) * geometry.getElementBytes();
    if (gemm.hasInt64Sums || stripBytes == 0)
      return 1;
    // With K blocking, the strips of a sweep share each block of the rows while it is in the cache.
    if (schedule.blockDepth != 0)
      return std::max<int64_t>(kBlockedColumns / tile.getColumns(), 1);
    int64_t columns = std::min(caches.level1 / 4 / (kSumBytes * tile.rows), kMostColumns);
    int64_t most = std::min(caches.level1 / 2 / stripBytes, columns / tile.getColumns());
    int64_t strips = panels.getStrips().getConstant().value_or(INT64_MAX);
    auto power = static_cast<int64_t>(llvm::bit_floor<uint64_t>(most));
    return std::max<int64_t>(strips <= most ? strips : power, 1);
  }

  /// A row block meets each sweep in turn, so it should fit half of the second-level cache. With K
  /// blocking only one block of each row is needed at a time, but so are the sums of all rows.
  int64_t chooseBlockRows(const Panels &panels) const {
    bool isKBlocked = schedule.blockDepth != 0;
    int64_t rowBytes = panels.segmentLength.getConstant().value_or(1) *
                       (isKBlocked ? 1 : panels.segments) * geometry.getElementBytes();
    return std::clamp<int64_t>(caches.level2 / 2 / std::max<int64_t>(rowBytes, 1), 1,
                               isKBlocked ? kMostBlockRows / 2 : kMostBlockRows);
  }

  /// Constant weights come from main memory, but a matrix that the run has just packed is cached.
  void choosePrefetches(const Panels &panels) {
    if (!gemm.hasConstantWeights() || !gemm.multiplier.prefetches())
      return;
    bool isKBlocked = schedule.blockDepth != 0;
    schedule.prefetchWeights = isKBlocked || evaluateDim(panels.getStrips(), {}) > schedule.sweep;
    // Many rows of floats may be too large for the cache. If the weights stay there from one row
    // block to the next, it is then the rows that the microkernel waits for.
    int64_t matrixBytes = evaluateDim(panels.getMatrixElements(), {}) * geometry.getElementBytes();
    schedule.prefetchRows = gemm.isFloat() && !isKBlocked && matrixBytes <= caches.level2 / 2 &&
                            mayReach(gemm.countRows(), kMostBlockRows + 1);
  }

  plan::ProductOp op;
  const Gemm &gemm;
  const Geometry &geometry;
  const Caches &caches;
  const ChoiceLog &log;
  Schedule schedule;
};

} // namespace

static void scheduleDepthwise(plan::DepthwiseOp op, const Target &target, const Caches &caches,
                              const ChoiceLog &log) {
  // The sums and inputs of 7 pixels, and one weight, fit 16 registers. 7 also divides the usual
  // sizes of feature maps.
  constexpr int64_t kNarrowTile = 7, kWideTile = 2 * kNarrowTile, kTaskPixels = 8 * kWideTile;
  constexpr int64_t kLongLine = 5, kFewestChannels = 32, kMostChannels = 128;
  bool usesDot = findDotWeights(op, target).has_value();
  plan::LineGroups groups(op, usesDot ? plan::LineGroups::kMostPacked : 1);
  bool sumsChannels = op.getGroup() > 1;

  // With a long line of taps, a tile reloads much of what the tile before it read. So with the 32
  // registers of AVX-512 it is twice as wide. A line of known length is cut into equal tiles.
  bool isWide =
      target.floatMultiplier->geometry.lanes == kLanes && groups.taps >= kLongLine && !sumsChannels;
  int64_t most = isWide ? kWideTile : kNarrowTile;
  int64_t line = std::clamp<int64_t>(
      countPixelsInLine(op.getParentOp()).getConstant().value_or(most), 1, kTaskPixels);
  int64_t pixels = llvm::divideCeilSigned(line, llvm::divideCeilSigned(line, most));

  // A task has as many channels as leave a tile's inputs and weights in the first-level cache for
  // the next tile, with a seventh to spare. Sums over groups of channels wait for memory instead,
  // and whole pixels stream best.
  int64_t channelBytes =
      groups.lines * (pixels + groups.taps) * getByteWidth(op.getInput().getType().getElement()) +
      groups.count * groups.taps * getByteWidth(op.getWeights().getType().getElement());
  int64_t fitting = sumsChannels ? kMostChannels : caches.level1 * 6 / 7 / channelBytes;
  int64_t channels = llvm::bit_floor<uint32_t>(std::clamp(fitting, kFewestChannels, kMostChannels));

  Schedule schedule = {usesDot ? Algorithm::DepthwiseDot : Algorithm::Depthwise,
                       {pixels, 1},
                       channels / kPanelColumns,
                       kTaskPixels};
  op.setScheduleAttr(schedule.toAttr(op.getContext()));
  log.record(op, stringifyEnum(schedule.algorithm),
             "window " + formatDims(op.getWindow().toDims()) + "; " + schedule.describe(),
             usesDot ? "one instruction takes " + std::to_string(groups.size) + " lines of bytes"
                     : "no dot instruction takes several lines of these operands");
}

namespace {

struct ScheduleProducts final : qc::impl::ScheduleProductsPassBase<ScheduleProducts> {
  using Base::Base;

  void runOnOperation() override {
    const Target *target = getTargetOf(getOperation());
    if (!target)
      return signalPassFailure();
    Caches caches = {level1 > 0 ? level1 : target->caches.level1,
                     level2 > 0 ? level2 : target->caches.level2};
    for (plan::NestOp nest : collectOps<plan::NestOp>(getOperation())) {
      for (plan::DepthwiseOp op : nest.getOps<plan::DepthwiseOp>())
        if (!op.getSchedule())
          scheduleDepthwise(op, *target, caches, log);
      for (plan::ProductOp op : nest.getOps<plan::ProductOp>()) {
        Gemm gemm(op, *target);
        if (failed(gemm.checkOperands()))
          return signalPassFailure();
        if (!op.getSchedule())
          GemmScheduler(op, gemm, caches, log).run();
      }
    }
  }

  ChoiceLog log{getArgumentName()};
};

} // namespace
