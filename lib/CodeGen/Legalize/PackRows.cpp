// Splits a ragged loop into the stages that RowStages chooses.

#include "RowStages.h"
#include "mlir/IR/IRMapping.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/CodeGen/Support/ChoiceLog.h"

namespace mlir::qc {
#define GEN_PASS_DEF_PACKROWSPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

static Value cloneWith(OpBuilder &builder, Operation *op, ValueRange operands, ArrayRef<Dim> dims) {
  Operation *clone = builder.clone(*op);
  clone->setOperands(operands);
  clone->getResult(0).setType(getTensorType(dims, getElementTypeOrSelf(op->getResult(0))));
  return clone->getResult(0);
}

namespace {

/// Builds the stages in blocks of their own, since a loop's results are known only once all later
/// stages have asked for them.
class LoopSplitter {
public:
  LoopSplitter(RaggedLoopOp loop, const RowStages &analysis)
      : loop(loop), analysis(analysis), length(Dim::symbol(loop.getLength())),
        total(loop.getTotal().getValue()) {}

  void run() {
    for (Operation &op : loop.getBody()->without_terminator()) {
      unsigned stage = analysis.getStage(&op);
      if (RowStages::isPacked(stage))
        pack(&op, stage);
      else if (!RowStages::isRepeated(&op) || isa<BindSizeOp>(op))
        copy(&op, stage);
    }
    for (Operation &op : loop.getBody()->without_terminator())
      if (isStateWrite(&op) && !copiedWrites.contains(&op))
        copy(&op, analysis.getStage(&op));
    for (auto [result, part] : llvm::zip_equal(loop.getResults(), loop.getYielded())) {
      unsigned stage = analysis.getFirstLoop(part);
      result.replaceAllUsesWith(loop.getJoinedAxis(result.getResultNumber()) ||
                                        wholes.contains(part)
                                    ? getWhole(part)
                                    : yield(get(part, stage), stage, result.getType()));
    }
    for (auto &[number, stage] : stages) {
      if (RowStages::isPacked(number)) {
        loop->getBlock()->getOperations().splice(loop->getIterator(), stage.ops.getOperations());
        continue;
      }
      RaggedLoopOp part = createLoop(stage.results.getArgumentTypes(), stage.ops, stage.yielded);
      for (auto [early, result] : llvm::zip_equal(stage.results.getArguments(), part.getResults()))
        early.replaceAllUsesWith(result);
    }
    loop.erase();
  }

private:
  struct Stage {
    Stage() = default;
    Stage(const Stage &) = delete;

    Block ops;
    /// Maps the values and the ops of the original body to their copies here.
    IRMapping copies;
    SmallVector<Value> yielded;
    /// Its arguments stand for the loop's results until the loop exists.
    Block results;
  };

  ImplicitLocOpBuilder appendTo(unsigned stage, Location loc) {
    ImplicitLocOpBuilder builder(loc, loop.getContext());
    builder.setInsertionPointToEnd(&stages[stage].ops);
    return builder;
  }

  /// All the loops have the same symbols, so that equal layers get equal kernels.
  RaggedLoopOp createLoop(TypeRange results, Block &ops, ValueRange yielded) {
    ImplicitLocOpBuilder builder(loop.getLoc(), loop);
    auto created = RaggedLoopOp::create(builder, results, loop.getCounter(), loop.getStart(),
                                        loop.getLength(), loop.getOffsets(), loop.getTotal());
    Block *body = builder.createBlock(&created.getRegion());
    body->getOperations().splice(body->end(), ops.getOperations());
    YieldOp::create(builder, yielded);
    return created;
  }

  Value yield(Value part, unsigned stage, Type whole) {
    stages[stage].yielded.push_back(part);
    return stages[stage].results.addArgument(whole, part.getLoc());
  }

  /// A symbol for the largest value that a size has in any step.
  Dim getLargest(const Dim &size) {
    std::string name = ("#largest " + loop.getLength() + "." + Twine(largest.size())).str();
    auto [entry, isNew] = largest.try_emplace(size, Dim::symbol(name));
    if (!isNew)
      return entry->second;
    ImplicitLocOpBuilder builder(loop.getLoc(), loop.getContext());
    Type element = builder.getI64Type();
    Block ops;
    builder.setInsertionPointToEnd(&ops);
    Value own = SizesOp::create(builder, getTensorType({}, element),
                                DimsAttr::fromDims(loop.getContext(), size));
    Value all = createLoop(getTensorType(loop.getCount(), element), ops, own).getResult(0);
    builder.setInsertionPoint(loop);
    Value most = ReshapeOp::create(builder, ReduceMaxOp::create(builder, all, 0), Dims());
    BindSizeOp::create(
        builder, name,
        MaxOp::create(builder, most, createScalar(builder, loop.getLoc(), element, 0)));
    return entry->second;
  }

  /// Turns a multiple of the step's length into that multiple of another size.
  Dim scale(const Dim &rows, const Dim &size) const { return *rows.divideExactly(length) * size; }
  Dim countAllRows(const Dim &rows) { return rows == 1 ? loop.getCount() : scale(rows, total); }

  /// Has a loop yield a value of its own. Other sizes that vary are padded to their largest, so a
  /// mask of `[length, length]` becomes `[total, largest length]`.
  Value collect(Value part, unsigned stage) {
    Dims dims = getDims(part), none(dims.size(), 0), missing = none;
    std::optional<int64_t> joined = analysis.findJoinedAxis(dims);
    for (auto [axis, size, after] : llvm::zip(llvm::seq(llvm::size(dims)), dims, missing)) {
      if (axis == joined) {
        size = scale(size, total);
      } else if (analysis.varies(size)) {
        after = getLargest(size) - size;
        size = size + after;
      }
    }
    Type element = getElementTypeOrSelf(part);
    ImplicitLocOpBuilder builder = appendTo(stage, part.getLoc());
    if (missing != none) {
      part = PadOp::create(builder, part, createScalar(builder, part.getLoc(), element, 0), none,
                           missing);
    }
    if (!joined)
      dims.insert(dims.begin(), loop.getCount());
    if (!joined || dims[*joined] == total)
      return yield(part, stage, getTensorType(dims, element));

    // A loop joins only an axis of its length, so the multiple gets an axis of its own meanwhile.
    Dims split = getDims(part);
    split.insert(split.begin() + *joined, length);
    split[*joined + 1] = scale(split[*joined + 1], 1);
    part = ReshapeOp::create(builder, part, split);
    split[*joined] = total;
    ImplicitLocOpBuilder after = appendTo(stage + 1, part.getLoc());
    return ReshapeOp::create(after, yield(part, stage, getTensorType(split, element)), dims);
  }

  /// The tensor that holds a value of the body for all steps.
  Value getWhole(Value value) {
    if (Value known = wholes.lookupOrNull(value))
      return known;
    unsigned stage = analysis.getFirstLoop(value);
    wholes.map(value, collect(get(value, stage), stage));
    return wholes.lookup(value);
  }

  /// A view of the step's part of `getWhole(value)`.
  Value takePart(Value value, unsigned stage) {
    Value part = getWhole(value);
    ImplicitLocOpBuilder builder = appendTo(stage, value.getLoc());
    Dims dims = getDims(value);
    std::optional<int64_t> joined = analysis.findJoinedAxis(dims);
    if (!joined) {
      part = SliceOp::create(builder, part, 0, Dim::symbol(loop.getCounter()), Dim(1));
      part = ReshapeOp::create(builder, part, ArrayRef<Dim>(getDims(part)).drop_front());
    }
    for (auto [axis, size] : llvm::zip(llvm::seq(llvm::size(dims)), dims))
      if (analysis.varies(size))
        part = SliceOp::create(builder, part, axis,
                               axis == joined ? scale(size, Dim::symbol(loop.getStart())) : Dim(0),
                               size);
    return part;
  }

  /// A value of the original body, as a step of this loop has it.
  Value get(Value value, unsigned stage) {
    IRMapping &copies = stages[stage].copies;
    if (!analysis.isInside(value) || copies.contains(value))
      return copies.lookupOrDefault(value);
    Operation *op = value.getDefiningOp();
    if (RowStages::isRepeated(op) && !RowStages::isPacked(analysis.getStage(op)))
      copy(op, stage);
    else
      copies.map(value, takePart(value, stage));
    return copies.lookup(value);
  }

  void copy(Operation *op, unsigned stage) {
    if (stages[stage].copies.contains(op))
      return;
    for (Operation *binder : analysis.getBinders(op))
      copy(binder, stage);
    for (Value input : analysis.getInputs(op))
      get(input, stage);
    appendTo(stage, op->getLoc()).clone(*op, stages[stage].copies);
    if (isStateWrite(op))
      copiedWrites.insert(op);
  }

  /// A value without rows, as a tensor that broadcasts to a packed result of shape `dims`. Its axes
  /// lie from `firstAxis` on, and each row along `rowAxis` has its own step's elements.
  Value spread(Value value, int64_t firstAxis, int64_t rank, int64_t rowAxis, const Dim &rows,
               unsigned stage) {
    ImplicitLocOpBuilder builder = appendTo(stage, value.getLoc());
    Dims dims(rank, 1);
    llvm::copy(getDims(value), dims.begin() + firstAxis);
    if (!analysis.isInside(value))
      return getRank(value) == 0 ? value : ReshapeOp::create(builder, value, dims);
    dims[rowAxis] = countAllRows(rows);
    if (product(getDims(value)) == 1)
      return ReshapeOp::create(builder, rows == 1 ? getWhole(value) : repeatForRows(value, rows),
                               dims);
    Operation *op = value.getDefiningOp();
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return spread(operand, firstAxis + getRank(value) - getRank(operand), rank, rowAxis, rows,
                    stage);
    });
    return cloneWith(builder, op, operands,
                     getDims(getBroadcastType(operands, getElementTypeOrSelf(value))));
  }

  /// A list that has each step's only element once for each of its rows.
  Value repeatForRows(Value value, const Dim &rows) {
    IRMapping &lists = listsByRows[rows];
    if (Value known = lists.lookupOrNull(value))
      return known;
    unsigned stage = analysis.getFirstLoop(value);
    Value element = get(value, stage);
    ImplicitLocOpBuilder builder = appendTo(stage, value.getLoc());
    element = ReshapeOp::create(builder, element, Dims());
    lists.map(value, collect(BroadcastOp::create(builder, element, rows), stage));
    return lists.lookup(value);
  }

  /// Builds the op for the rows of all steps, which lie along `rowAxis`.
  Value packRows(Operation *op, int64_t rowAxis, const Dim &rows, unsigned stage) {
    Value result = op->getResult(0);
    int64_t rank = getRank(result);
    ImplicitLocOpBuilder builder = appendTo(stage, op->getLoc());
    SmallVector<Value> operands(op->getOperands());
    bool isSpread = false;
    for (auto [use, operand] : llvm::zip_equal(op->getOpOperands(), operands)) {
      if (analysis.hasRows(use, rows)) {
        operand = getWhole(operand);
        if (rows == 1)
          operand =
              ReshapeOp::create(builder, operand, getDims(withSize(use.get(), 0, loop.getCount())));
      } else if (analysis.isInside(operand)) {
        int64_t first = isa<RequantizeOp>(op) ? getFirstResultAxis(use) : rank - getRank(operand);
        operand = spread(operand, first, rank, rowAxis, rows, stage);
        isSpread = true;
      }
    }
    // A requantize takes scales along one axis only. These two ops are its definition.
    if (isSpread && isa<RequantizeOp>(op))
      return MulOp::create(builder, CastOp::create(builder, operands[0], builder.getF32Type()),
                           operands[1]);
    return cloneWith(builder, op, operands, getDims(withSize(result, rowAxis, countAllRows(rows))));
  }

  /// The sizes of a stack of the value, with axes of 1 up to `rank` so that it broadcasts.
  Dims getStackDims(Value value, int64_t rank = 0) {
    Dims dims(1 + std::max<int64_t>(rank - getRank(value), 0), 1);
    dims.front() = loop.getCount();
    llvm::append_range(dims, getDims(value));
    return dims;
  }

  Value packStacks(Operation *op, ImplicitLocOpBuilder &builder) {
    Value result = op->getResult(0);
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) -> Value {
      if (!analysis.isInside(operand))
        return operand;
      return ReshapeOp::create(builder, getWhole(operand), getStackDims(operand, getRank(result)));
    });
    return cloneWith(builder, op, operands, getStackDims(result));
  }

  void pack(Operation *op, unsigned stage) {
    Value result = op->getResult(0);
    ImplicitLocOpBuilder builder = appendTo(stage, op->getLoc());
    if (analysis.takesStacks(op))
      return wholes.map(result, packStacks(op, builder));
    auto [rowAxis, rows] = *analysis.findRows(op);
    Value whole = packRows(op, rowAxis, rows, stage);
    if (rows == 1)
      whole = ReshapeOp::create(builder, whole, getStackDims(result));
    wholes.map(result, whole);
  }

  RaggedLoopOp loop;
  const RowStages &analysis;
  Dim length, total;
  std::map<unsigned, Stage> stages;
  /// The results of `getWhole` and of `repeatForRows`.
  IRMapping wholes;
  std::map<Dim, IRMapping> listsByRows;
  std::map<Dim, Dim> largest;
  DenseSet<Operation *> copiedWrites;
};

} // namespace

/// Moves out what is the same in each step, so that weights which are computed count as weights. An
/// op with an open size stays, since the body may check that size first.
static void hoistInvariants(RaggedLoopOp loop) {
  for (Operation &op : llvm::make_early_inc_range(loop.getBody()->without_terminator()))
    if (isPure(&op) && !isStateOp(&op) && !hasOpenSize(&op) &&
        llvm::none_of(op.getOperands(),
                      [&](Value operand) { return operand.getParentBlock() == loop.getBody(); }))
      op.moveBefore(loop);
}

namespace {

struct PackRows final : qc::impl::PackRowsPassBase<PackRows> {
  using Base::Base;

  void runOnOperation() override {
    for (RaggedLoopOp loop : collectOps<RaggedLoopOp>(getOperation())) {
      if (collectOps<RaggedLoopOp>(loop).size() > 1)
        continue;
      // A batch loop holds nothing else, though its inputs may look the same in each step.
      if (!loop.isBatchLoop())
        hoistInvariants(loop);
      RowStages stages(loop);
      if (!stages.hasPackedStage()) {
        log.record(loop, "kept", "", "no product treats the rows of a step alone");
      } else if (!stages.canSplit()) {
        log.record(loop, "kept", "", "a size that follows from a step's data outlasts a product");
      } else {
        log.record(loop, "split", "", "products treat the rows of a step alone");
        LoopSplitter(loop, stages).run();
      }
    }
  }

  ChoiceLog log{getArgumentName()};
};

} // namespace
