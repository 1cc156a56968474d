// Wraps a model in loops that run it on each row of the batch, without that row's padding.

#include "quantc/Analysis/Padding.h"
#include "quantc/Builder/Compositions.h"
#include "quantc/Builder/Control.h"
#include "quantc/Builder/Inline.h"
#include "quantc/Suggestion.h"
#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_SKIPPADDINGPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

/// About the most positions in a group of rows. More would leave the cache between two products,
/// and fewer would read the weights more often.
static constexpr int64_t kGroupPositions = 384;

static InFlightDiagnostic refuse(func::FuncOp model) {
  return emitError(model.getLoc(), "--padded-by does not apply to this model: ");
}

/// The number of the input with this name, which must have an open batch and an open length.
static FailureOr<unsigned> findMask(func::FuncOp model, StringRef name) {
  auto names = llvm::map_to_vector(llvm::seq(model.getNumArguments()),
                                   [&](unsigned index) { return getInputName(model, index); });
  unsigned index = llvm::find(names, name) - names.begin();
  if (index == names.size())
    return refuse(model) << "it has no input named '" << name << "'"
                         << suggestName(name.str(), names);
  Dims dims = getDims(model.getArgument(index));
  if (dims.size() != 2 || !(dims[0].getSymbol() || dims[0] == 1) || !dims[1].getSymbol() ||
      dims[0] == dims[1])
    return refuse(model) << "'" << name << "' is " << formatDims(dims)
                         << "; expected an open batch and an open length";
  return index;
}

/// An input may be given with a size of 1 that broadcasts to the mask's. The loop slices each
/// input, so this makes such sizes equal to the mask's.
static void forbidBroadcasts(func::FuncOp model, BlockArgument mask) {
  for (BlockArgument input : model.getArguments())
    for (int64_t axis : llvm::seq(getRank(input))) {
      Dim size = getDims(input)[axis], given = getGivenDims(model, input.getArgNumber())[axis];
      if (given != size && given.getSymbol() && llvm::is_contained(getDims(mask), size))
        substituteAtom(model, getAtom(given), size);
    }
}

/// The loop stacks the results of its steps, so each output must start with the batch.
static LogicalResult checkRows(func::FuncOp model, const Dim &batch) {
  llvm::StringSet<> lateSymbols = getLateSymbols(model);
  for (auto [index, type] : llvm::enumerate(model.getResultTypes())) {
    Dims dims = getDims(type);
    if (dims.empty() || dims.front() != batch || !findSymbols(product(dims), lateSymbols).empty())
      return refuse(model)
             << "output '" << getOutputName(model, index) << "' is " << formatDims(dims)
             << ", and is not proved to have a row of a known size for each of the mask's";
  }
  return success();
}

namespace {

class RowLoopBuilder {
public:
  /// `extra` is the number of padded positions that each row must keep.
  RowLoopBuilder(func::FuncOp model, BlockArgument mask, int64_t extra, ModelBuilder &builder)
      : model(model), maskIndex(mask.getArgNumber()), batch(getDims(mask)[0]),
        length(getDims(mask)[1]), extra(extra), builder(builder) {}

  LogicalResult run() {
    for (BlockArgument input : model.getArguments())
      if (!builder.addInput(getInputName(model, input.getArgNumber()), input.getType()))
        return failure();
    if (failed(builder.applyOptions({})))
      return failure();
    auto names = llvm::map_to_vector(llvm::seq(model.getNumResults()),
                                     [&](unsigned index) { return getOutputName(model, index); });
    Composer c(builder, builder.locate("input '" + getInputName(model, maskIndex) + "'"));
    Results outputs = runGroups(c);
    return failure(failed(outputs) || failed(c.finish()) ||
                   failed(builder.finish(names, *outputs)));
  }

private:
  /// Checks the row's mask, and counts its ones.
  Dim countRealPositions(Composer &c, const Dim &row) {
    Expr mask(c, takeRow(c, builder.function.getArgument(maskIndex), row));
    Expr count = reduce(equal(mask, 1).cast(c.getI64Type()), Combiner::Add, 0);
    Expr expected = (count.with(c.iota(length)) < count).cast(mask.getElement());
    Dim misplaced =
        c.bindSize(reduce(differ(mask, expected).cast(c.getI64Type()), Combiner::Add, 0),
                   "the number of misplaced elements");
    // The runtime reports the symbols of a failed margin, so this factor makes it name the row.
    c.require(0 - misplaced * (row + 1), "a row is not a run of ones followed by zeros");
    return c.bindSize(count, "length");
  }

  static Dims getRowDims(Type output) { return Dims(ArrayRef<Dim>(getDims(output)).drop_front()); }

  /// Runs the model on the first `kept` positions of a row, of which the first `real` are not
  /// padding. The outputs are padded to the full length again, with zeros.
  Results runCut(Composer &c, const Dim &row, const Dim &real, const Dim &kept) {
    SmallVector<Value> inputs(builder.function.getArguments());
    for (Value &input : inputs) {
      for (auto [axis, size] : llvm::zip(llvm::seq(kMaxRank), getDims(input))) {
        if (size == length)
          input = c.create<SliceOp>(input, axis, Dim(0), kept);
        else if (size == batch && size.getSymbol())
          input = c.create<SliceOp>(input, axis, row, Dim(1));
      }
      // What an empty row computes is dropped, so an index in its padding must not fail the run.
      Type element = getElementTypeOrSelf(input);
      if (dropsEmptyRows() && element.isInteger() && !element.isInteger(1) &&
          llvm::is_contained(getDims(input), kept))
        input = Expr(c, input) * Expr(c, c.sizeScalar(Dim::min(real, 1))).cast(element);
    }
    Results outputs = inlineModel(c, model, inputs);
    if (failed(outputs))
      return failure();
    for (auto [output, type] : llvm::zip_equal(*outputs, model.getResultTypes())) {
      output = dropAxes(c, output, 0);
      Dims none(getRank(output), 0), missing = none;
      for (auto [axis, size] : llvm::zip(llvm::seq(kMaxRank), getRowDims(type))) {
        if (size != length)
          continue;
        output = c.create<SliceOp>(output, axis, Dim(0), real);
        missing[axis] = length - real;
      }
      output = c.create<PadOp>(output, c.scalarLike(output, 0), none, missing);
    }
    return outputs;
  }

  /// A model may require, say, a length of at least 3, or an even one. Where the cut would break
  /// that, the row keeps all its padding.
  Dim meetRequirements(const Dim &kept) const {
    Dim::Atom symbol = getAtom(length);
    Dim shortfall;
    for (const Requirement &requirement : collectRequirements(model).early) {
      const Dim &margin = requirement.margin;
      Dim later = margin.substitute(symbol, length + 1);
      if (later.isKnownNonNegative() || (margin - later).isKnownNonNegative())
        continue;
      Dim forRow = batch.getSymbol() ? margin.substitute(getAtom(batch), 1) : margin;
      shortfall = shortfall + Dim::max(0 - forRow.substitute(symbol, kept), 0);
    }
    return shortfall == 0 ? kept : Dim::max(kept, Dim::min(shortfall, 1) * length);
  }

  /// The proof assumes that a row has a real position. A row without one gives zeros if all outputs
  /// have the length as an axis. Otherwise it is computed whole.
  bool dropsEmptyRows() {
    return llvm::all_of(model.getResultTypes(),
                        [&](Type type) { return llvm::is_contained(getDims(type), length); });
  }

  /// The numbers of a row's real positions, and of those that the model gets.
  Results measureRow(Composer &c, const Dim &step) {
    Dim real = countRealPositions(c, c.bindSize(c.sizeScalar(step), "the row"));
    Dim kept = meetRequirements(Dim::min(Dim::max(real + extra, 1), length));
    if (!dropsEmptyRows())
      kept = Dim::max(kept, (1 - real) * length);
    return SmallVector<Value>{c.sizeScalar(real), c.sizeScalar(kept)};
  }

  /// Cuts the rows into groups of about equal numbers of positions. `offsets` says where each row
  /// starts among the positions, and the result where each group starts among the rows.
  Value findGroups(Composer &c, Value offsets) {
    Dim total = c.bindSize(takeRow(c, offsets, batch), "positions");
    Dim share = Dim::ceilDiv(total, Dim::ceilDiv(total, kGroupPositions));
    Expr starts(c, c.create<SliceOp>(offsets, 0, Dim(0), batch));
    Expr groups = starts / starts.with(c.sizeScalar(Dim::max(share, 1)));
    Value shifted = c.create<PadOp>(groups, groups.constant(-1), Dims{1}, Dims{0});
    Value firsts =
        findNonzero(c, groups - groups.with(c.create<SliceOp>(shifted, 0, Dim(0), batch)));
    return c.create<PadOp>(firsts, c.sizeScalar(batch), Dims{0}, Dims{1});
  }

  Results runGroups(Composer &c) {
    Results counts =
        loop(c, batch, /*isConditional=*/false, {},
             [&](const Dim &row, const SmallVector<Value> &) { return measureRow(c, row); });
    if (failed(counts))
      return failure();
    Value reals = counts->front(), kept = counts->back();
    Value ends = c.create<RunningSumOp>(kept.getType(), kept, 0);
    Value offsets = c.create<PadOp>(ends, c.scalarLike(ends, 0), Dims{1}, Dims{0});
    return raggedLoop(c, findGroups(c, offsets), batch, "rows", [&](const Piece &group) {
      Expr own(c, c.create<SliceOp>(offsets, 0, group.start, group.length + 1));
      own = own - own.with(takeRow(c, own, 0));
      Dim total = c.bindSize(takeRow(c, own, group.length), "positions");
      return raggedLoop(c, own, total, "length", [&](const Piece &piece) {
        Dim row = group.start + piece.counter;
        return runCut(c, row, c.bindSize(takeRow(c, reals, row), "length"), piece.length);
      });
    });
  }

  func::FuncOp model;
  unsigned maskIndex;
  Dim batch, length;
  int64_t extra;
  ModelBuilder &builder;
};

struct SkipPadding final : qc::impl::SkipPaddingPassBase<SkipPadding> {
  using Base::Base;

  void runOnOperation() override {
    // The proof needs an executable model, and repairing one that is so already changes nothing.
    OpPassManager repair(ModuleOp::getOperationName()), cleanup(func::FuncOp::getOperationName());
    buildRepairPipeline(repair);
    buildCleanupPipeline(cleanup);
    // A classifier needs only the first token of its last layer.
    cleanup.addPass(createTakeLastRowPass());
    buildCleanupPipeline(cleanup);
    func::FuncOp function = getModelFunction(getOperation());
    if (!function || failed(runPipeline(repair, getOperation())) || failed(verifyModel(function)) ||
        failed(wrap(function)) || failed(runPipeline(cleanup, function)))
      signalPassFailure();
  }

  /// Works on a copy, so that a refusal leaves the function as it is.
  LogicalResult wrap(func::FuncOp function) {
    FailureOr<unsigned> maskIndex = findMask(function, mask);
    if (failed(maskIndex))
      return failure();
    OwningOpRef<func::FuncOp> model = function.clone();
    BlockArgument input = model->getArgument(*maskIndex);
    forbidBroadcasts(*model, input);
    FailureOr<int64_t> extra = findNeededPadding(*model, input, [&] { return refuse(function); });
    if (failed(extra) || failed(checkRows(*model, getDims(input)[0])))
      return failure();

    OwningOpRef<ModuleOp> scratch = ModuleOp::create(function.getLoc());
    // Without the usual assumptions, sizes that merely have the same name stay apart.
    Attempt attempt;
    ModelBuilder builder(*scratch, attempt);
    if (failed(RowLoopBuilder(*model, input, *extra, builder).run()))
      return failure();
    function.setFunctionType(builder.function.getFunctionType());
    function.setArgAttrsAttr(builder.function.getArgAttrsAttr());
    function.setResAttrsAttr(builder.function.getResAttrsAttr());
    function.getBody().takeBody(builder.function.getBody());
    return success();
  }
};

} // namespace
