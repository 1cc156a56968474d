#include "ChainKernel.h"

#include "CachePrefetch.h"
#include "EmitNest.h"
#include "RowBlocks.h"
#include "SeenKeys.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {

/// A kernel of its own, which the chain calls as the runtime would.
struct Stage {
  /// Does the tasks from `begin` up to `end`, if there are any, and returns whether that failed.
  Value call(KernelEmitter &e, ArrayRef<Value> pointers, const Dim &scratchOffset,
             const Index &begin, const Index &end) const {
    Value arguments = e.allocate(e.getPointerType(), llvm::size(pointers));
    for (auto [index, pointer] : llvm::enumerate(pointers))
      e.store(pointer, e.advance(arguments, e.getI64Type(), e.size(static_cast<int64_t>(index))));
    Value status = e.makeVariable(e.getI32Type());
    e.when(begin.isLess(end), [&] {
      Value scratch = e.advance(e.getScratch(), e.getI8Type(), e.size(scratchOffset));
      e.store(e.make<func::CallOp>(kernel.function,
                                   ValueRange{e.getSizeList(), arguments, scratch, begin, end}),
              status);
    });
    return e.make<arith::TruncIOp>(e.getI1Type(), e.load(e.getI32Type(), status));
  }

  plan::NestOp nest;
  SetVector<Value> buffers = {};
  EmittedKernel kernel = {};
};

/// The scratch memory holds a chain's own buffers, and then what a stage needs for itself.
struct Scratch {
  void add(Value buffer, const Dim &bytes) {
    offsets[buffer] = bufferBytes;
    bufferBytes = bufferBytes + Dim::ceilDiv(bytes + QC_OVERREAD, QC_ALIGNMENT) * QC_ALIGNMENT;
  }

  Dim countBytes(ArrayRef<Stage> stages) const {
    Dim most = 0;
    for (const Stage &stage : stages)
      most = Dim::max(most, stage.kernel.scratchBytes);
    return bufferBytes + most;
  }

  DenseMap<Value, Dim> offsets;
  Dim bufferBytes = 0;
};

} // namespace

static FailureOr<std::vector<Stage>> emitStages(FunctionLibrary &library, const Target &target,
                                                Block &body) {
  std::vector<Stage> stages;
  for (plan::NestOp nest : body.getOps<plan::NestOp>()) {
    Stage &stage = stages.emplace_back(Stage{nest});
    getUsedValuesDefinedAbove(nest->getRegions(), stage.buffers);
    for (plan::TiledProductOp op : nest.getOps<plan::TiledProductOp>())
      if (plan::TiledProductOp partner = CachePrefetch::findPartner(op, target))
        stage.buffers.insert(Access::of(partner.getPanels()).buffer);
    FailureOr<EmittedKernel> kernel = emitNest(library, target, nest, stage.buffers.getArrayRef());
    if (failed(kernel))
      return failure();
    stage.kernel = *kernel;
  }
  return stages;
}

FailureOr<EmittedKernel> codegen::emitChain(FunctionLibrary &library, const Target &target,
                                            plan::LineChainOp chain, ValueRange buffers) {
  FailureOr<std::vector<Stage>> stages = emitStages(library, target, *chain.getBody());
  if (failed(stages))
    return failure();
  Scratch scratch;
  for (plan::LineBufferOp buffer : chain.getOps<plan::LineBufferOp>())
    scratch.add(buffer, buffer.getBytes().getValue());
  KernelEmitter e(library, chain.getLoc(), "line_chain", buffers);
  e.reserveScratch(scratch.countBytes(*stages));

  Dims grid = {chain.getImages().getValue(), chain.getLines().getValue()};
  e.forEachTask(grid, [&](ArrayRef<Index> task) {
    auto locate = [&](Value buffer) {
      if (scratch.offsets.contains(buffer))
        return e.advance(e.getScratch(), e.getI8Type(), e.size(scratch.offsets.at(buffer)));
      auto line = buffer.getDefiningOp<plan::LineOfOp>();
      if (!line)
        return e.getBuffer(buffer);
      Dims strides = line.getStrides().toDims();
      return e.advance(e.getBuffer(line.getBuffer()), e.getI8Type(),
                       task[0] * strides[0] + task[1] * strides[1]);
    };
    for (const Stage &stage : *stages)
      e.failIf(stage.call(e, llvm::map_to_vector(stage.buffers, locate), scratch.bufferBytes,
                          e.size(0), e.size(product(stage.kernel.grid))));
  });
  return e.finishKernel();
}

/// The most or the least that a size can be, for any number of keys up to `keys`. Its factors must
/// not be negative.
static Dim boundForAnyKeys(const Dim &size, const Dim &keys, bool isUpper) {
  using Kind = Dim::Atom::Kind;
  auto boundAtom = [&](const Dim::Atom &atom, bool upward) {
    if (atom.kind == Kind::Symbol)
      return Dim(atom) != plan::getKeyCount() ? Dim(atom) : upward ? keys : 1;
    Dim lhs = boundForAnyKeys(*atom.lhs, keys, upward);
    Dim rhs = boundForAnyKeys(*atom.rhs, keys, upward != (atom.kind == Kind::FloorDiv));
    return atom.kind == Kind::FloorDiv ? Dim::floorDiv(lhs, rhs)
           : atom.kind == Kind::Min    ? Dim::min(lhs, rhs)
                                       : Dim::max(lhs, rhs);
  };
  Dim sum = 0;
  for (const auto &[monomial, coefficient] : size.getTerms()) {
    Dim term = coefficient;
    for (const Dim::Atom &atom : monomial)
      term = term * boundAtom(atom, isUpper == (coefficient > 0));
    sum = sum + term;
  }
  return sum;
}

/// Takes a row block through the stages with the keys that one of them finds. If the last one
/// fails, that is its `plan.check_zero`, which asks for a second round with all keys.
static void callWithSeenKeys(KernelEmitter &e, const SeenKeys &seen, const Dim &keys,
                             MutableArrayRef<Stage> stages, function_ref<Value(Stage &)> call) {
  auto takeAllKeys = [&] {
    seen.set(SeenKeys::First, e.size(0));
    seen.set(SeenKeys::Count, e.size(keys));
  };
  auto findsKeys = [](Stage &stage) { return !stage.nest.getOps<plan::FindKeysOp>().empty(); };
  takeAllKeys();
  while (llvm::any_of(stages, findsKeys))
    e.failIf(call(stages.consume_front()));
  if (stages.empty())
    return;
  e.loopWithVaryingStep(e.size(0), e.size(2), {}, [&](const Index &round, ValueRange) {
    seen.bindSizes();
    for (Stage &stage : stages.drop_back())
      e.failIf(call(stage));
    Value asksForAll = call(stages.back());
    Value repeats =
        e.make<arith::AndIOp>(asksForAll, seen.get(SeenKeys::Count).isLess(e.size(keys)));
    takeAllKeys();
    return std::pair(Index(e, e.select(repeats, round + 1, e.size(2))), Emitter::Values());
  });
}

FailureOr<EmittedKernel> codegen::emitChain(FunctionLibrary &library, const Target &target,
                                            plan::ChainOp chain, ValueRange buffers) {
  plan::FindKeysOp finder = plan::getKeyFinder(chain);
  Dim keys = plan::withAllKeys(chain, plan::getKeyCount());
  if (finder)
    for (const Dim &symbol : {plan::getFirstKey(), plan::getKeyCount()})
      library.getSizes().declareLocal(symbol);

  FailureOr<std::vector<Stage>> stages = emitStages(library, target, *chain.getBody());
  if (failed(stages))
    return failure();
  if (finder)
    for (Stage &stage : *stages)
      stage.kernel.scratchBytes =
          boundForAnyKeys(stage.kernel.scratchBytes, keys, /*isUpper=*/true);

  Dim blockRows = getBlockRows(chain, library.getSizes());
  // A microkernel that stores into a row buffer may store a whole tile where fewer rows are left.
  int64_t spareRows = 0;
  chain.walk([&](plan::TiledProductOp op) {
    spareRows = std::max(spareRows, op.getSchedule().getTileRows() - 1);
  });
  Scratch scratch;
  for (plan::RowBufferOp buffer : chain.getOps<plan::RowBufferOp>())
    scratch.add(buffer, buffer.getBytes().getValue() * (blockRows + spareRows));
  KernelEmitter e(library, chain.getLoc(), "chain", buffers);
  e.reserveScratch(scratch.countBytes(*stages));
  std::optional<SeenKeys> seen;
  if (finder)
    seen.emplace(SeenKeys::create(e));

  Dim rows = chain.getRows().getValue();
  Dims grid = {chain.getMatrices().getValue(), Dim::ceilDiv(rows, blockRows)};
  e.forEachTask(grid, [&](ArrayRef<Index> task) {
    Index firstRow = task[1] * blockRows;
    // A stage counts rows from the start of the matrix, not of the row block.
    auto locate = [&](Value buffer) {
      auto rowBuffer = buffer.getDefiningOp<plan::RowBufferOp>();
      if (!rowBuffer)
        return e.getBuffer(buffer);
      return e.advance(e.getScratch(), e.getI8Type(),
                       e.size(scratch.offsets.at(buffer)) -
                           firstRow * rowBuffer.getBytes().getValue());
    };
    // Returns whether the stage has failed.
    auto call = [&](Stage &stage) {
      SmallVector<Value> pointers = llvm::map_to_vector(stage.buffers, locate);
      if (seen)
        pointers.push_back(seen->getAddress());

      // The tasks of a product and of the search for keys take a row block, and others one row.
      Index begin = task[0] * grid[1] + task[1], end = begin + 1;
      if (!isa_and_present<plan::TiledProductOp, plan::FindKeysOp>(
              stage.nest.getAnchor().getOperation())) {
        begin = task[0] * rows + firstRow;
        end = begin + (e.size(rows) - firstRow).min(blockRows);
      }
      size_t rowAxes = stage.nest.getShape().getElements().size() - 1;
      Index tasksInRow = e.computeSize(product(ArrayRef(stage.kernel.grid).drop_front(rowAxes)));
      return stage.call(e, pointers, scratch.bufferBytes, begin * tasksInRow, end * tasksInRow);
    };
    if (seen)
      return callWithSeenKeys(e, *seen, keys, *stages, call);
    for (Stage &stage : *stages)
      e.failIf(call(stage));
  });
  return e.finishKernel();
}
