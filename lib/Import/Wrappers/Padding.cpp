// `--padded-by`: a loop that runs the model on each row, cut short.

#include "quantc/Analysis/Padding.h"
#include "quantc/Builder/Compositions.h"
#include "quantc/Builder/Control.h"
#include "quantc/Import/Wrappers.h"
#include "quantc/Suggestion.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

static InFlightDiagnostic refuse(func::FuncOp model) {
  return emitError(model.getLoc(), "--padded-by does not apply to this model: ");
}

/// Where an input's size may be 1 and broadcast to the mask's, requires that it equals it.
static void forbidBroadcasts(func::FuncOp model, BlockArgument mask) {
  for (BlockArgument input : model.getArguments())
    for (int64_t axis : llvm::seq(getRank(input))) {
      Dim size = getDims(input)[axis], given = getGivenDims(model, input.getArgNumber())[axis];
      if (given != size && given.getSymbol() && llvm::is_contained(getDims(mask), size))
        substituteAtom(model, getAtom(given), size);
    }
}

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

class PaddingRemover {
public:
  /// `extra` is the number of padded positions that each row keeps.
  PaddingRemover(func::FuncOp model, BlockArgument mask, int64_t extra, ModelBuilder &builder)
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
    Results outputs =
        loop(c, batch, /*isConditional=*/false, {},
             [&](const Dim &row, const SmallVector<Value> &) { return runRow(c, row); });
    return failure(failed(outputs) || failed(c.finish()) ||
                   failed(builder.finish(names, *outputs)));
  }

private:
  /// Checks the row's mask, and counts its ones.
  Dim measure(Composer &c, const Dim &row) {
    Expr mask(c, takeRow(c, builder.function.getArgument(maskIndex), row));
    Expr count = reduce(equal(mask, 1).cast(c.getI64Type()), Combiner::Add, 0);
    Expr expected = (count.with(c.iota(length)) < count).cast(mask.getElement());
    Dim misfits = c.bindSize(reduce(differ(mask, expected).cast(c.getI64Type()), Combiner::Add, 0),
                             "the number of misplaced elements");
    // With the row in the margin, the message names it.
    c.require(0 - misfits * (row + 1), "a row is not a run of ones followed by zeros");
    return c.bindSize(count, "length");
  }

  static Dims getRowDims(Type output) { return Dims(ArrayRef<Dim>(getDims(output)).drop_front()); }

  /// Runs the model on the first `kept` positions of a row, of which `real` are no padding.
  Results runCut(Composer &c, const Dim &row, const Dim &real, const Dim &kept) {
    SmallVector<Value> inputs(builder.function.getArguments());
    for (Value &input : inputs) {
      for (auto [axis, size] : llvm::zip(llvm::seq(kMaxRank), getDims(input))) {
        if (size == length)
          input = c.create<SliceOp>(input, axis, Dim(0), kept);
        else if (size == batch && size.getSymbol())
          input = c.create<SliceOp>(input, axis, row, Dim(1));
      }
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
  Dim keepIfRequired(const Dim &kept) const {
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

  Results runRow(Composer &c, const Dim &step) {
    Dim row = c.bindSize(c.sizeScalar(step), "the row");
    Dim real = measure(c, row);
    auto runAt = [&](const Dim &kept) {
      return runCut(c, row, real, kept == real ? real : c.bindSize(c.sizeScalar(kept), "length"));
    };
    Dim kept = keepIfRequired(extra == 0 ? real : Dim::min(real + extra, length));
    // The proof needs a real position. A row without one is computed whole, if any output shows it.
    if (llvm::any_of(model.getResultTypes(),
                     [&](Type type) { return !llvm::is_contained(getDims(type), length); }))
      return runAt(Dim::max(kept, (1 - real) * length));
    auto makeZeros = [&]() -> Results {
      return llvm::map_to_vector(model.getResultTypes(), [&](Type type) {
        return broadcast(c, c.scalar(getElementTypeOrSelf(type), 0), getRowDims(type));
      });
    };
    return branch(c, Expr(c, c.sizeScalar(real)) > 0, [&] { return runAt(kept); }, makeZeros);
  }

  func::FuncOp model;
  unsigned maskIndex;
  Dim batch, length;
  int64_t extra;
  ModelBuilder &builder;
};

} // namespace

OwningOpRef<ModuleOp> qc::skipPadding(func::FuncOp model, StringRef mask) {
  auto names = llvm::map_to_vector(llvm::seq(model.getNumArguments()),
                                   [&](unsigned index) { return getInputName(model, index); });
  unsigned index = llvm::find(names, mask) - names.begin();
  if (index == names.size()) {
    refuse(model) << "it has no input named '" << mask << "'" << suggestName(mask.str(), names);
    return nullptr;
  }
  Dims dims = getDims(model.getArgument(index));
  if (dims.size() != 2 || !(dims[0].getSymbol() || dims[0] == 1) || !dims[1].getSymbol() ||
      dims[0] == dims[1]) {
    refuse(model) << "'" << mask << "' is " << formatDims(dims)
                  << "; expected an open batch and an open length";
    return nullptr;
  }
  BlockArgument input = model.getArgument(index);
  forbidBroadcasts(model, input);
  FailureOr<int64_t> extra = findNeededPadding(model, input, [&] { return refuse(model); });
  if (failed(extra) || failed(checkRows(model, dims[0])))
    return nullptr;
  OwningOpRef<ModuleOp> module = ModuleOp::create(model.getLoc());
  // Sizes that merely have the same name stay apart.
  Attempt attempt;
  ModelBuilder builder(*module, attempt);
  if (failed(PaddingRemover(model, input, *extra, builder).run()))
    return nullptr;
  return module;
}
