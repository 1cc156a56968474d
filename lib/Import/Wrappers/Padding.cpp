// `--padded-by`.

#include "quantc/Import/Compositions.h"
#include "quantc/Import/Control.h"
#include "quantc/Import/Wrappers.h"
#include "quantc/Suggestion.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

static InFlightDiagnostic refuse(func::FuncOp model) {
  return emitError(model.getLoc(), "--padded-by does not apply to this model: ");
}

namespace {

class PaddingRemover {
public:
  PaddingRemover(func::FuncOp model, BlockArgument mask, Draft &draft)
      : model(model), maskIndex(mask.getArgNumber()), batch(getDims(mask)[0]),
        length(getDims(mask)[1]), draft(draft) {}

  LogicalResult run() {
    for (BlockArgument input : model.getArguments())
      if (!draft.addInput(getInputName(model, input.getArgNumber()),
                          getTensorType(unite(getDims(input)), getElementTypeOrSelf(input))))
        return failure();
    llvm::StringSet<> lateSymbols = getLateSymbols(model);
    SmallVector<std::string> names;
    for (auto [index, type] : llvm::enumerate(model.getResultTypes())) {
      names.push_back(getOutputName(model, index));
      Dims dims = unite(getDims(type));
      if (dims.empty() || dims.front() != batch || !findSymbols(product(dims), lateSymbols).empty())
        return refuse(model) << "output '" << names.back() << "' is " << formatDims(dims)
                             << ", and so has no row of a known size for each of the mask's";
    }
    if (failed(draft.applyOptions({})))
      return failure();
    Composer c(draft, draft.locate("input '" + getInputName(model, maskIndex) + "'"));
    Results outputs =
        loop(c, batch, /*isConditional=*/false, {},
             [&](const Dim &row, const SmallVector<Value> &) { return runRow(c, row); });
    return failure(failed(outputs) || failed(c.finish()) || failed(draft.finish(names, *outputs)));
  }

private:
  /// Sizes that the model names as it names the mask's are the mask's.
  Dims unite(Dims dims) const {
    for (Dim &size : dims)
      size = size.substitute([&](const Dim::Atom &atom) -> std::optional<Dim> {
        for (const Dim &own : {batch, length})
          if (atom.kind == Dim::Atom::Kind::Symbol && own.getSymbol() &&
              haveSameName(Dim(atom), own))
            return own;
        return std::nullopt;
      });
    return dims;
  }

  /// Checks the row's mask, and counts its ones.
  Dim measure(Composer &c, const Dim &row) {
    Expr mask(c, takeRow(c, draft.function.getArgument(maskIndex), row));
    Expr count = reduce(equal(mask, 1).cast(c.getI64Type()), Combiner::Add, 0);
    Expr expected = (count.with(c.iota(length)) < count).cast(mask.getElement());
    Dim misfits = c.bindSize(reduce(differ(mask, expected).cast(c.getI64Type()), Combiner::Add, 0),
                             "the number of misplaced elements");
    // With the row in the margin, the message names it.
    c.require(0 - misfits * (row + 1), "a row is not a run of ones followed by zeros");
    return c.bindSize(count, "length");
  }

  Results runRow(Composer &c, const Dim &step) {
    Dim row = c.bindSize(c.sizeScalar(step), "the row");
    Dim used = measure(c, row);
    auto getRowDims = [&](Type type) {
      return Dims(ArrayRef<Dim>(unite(getDims(type))).drop_front());
    };
    auto compute = [&]() -> Results {
      SmallVector<Value> inputs(draft.function.getArguments());
      for (Value &input : inputs) {
        for (auto [axis, size] : llvm::enumerate(getDims(input))) {
          auto at = static_cast<int64_t>(axis);
          if (size == length)
            input = c.create<SliceOp>(input, at, Dim(0), used);
          else if (size == batch && (axis == 0 || size.getSymbol()))
            input = c.create<SliceOp>(input, at, row, Dim(1));
        }
      }
      Results outputs = inlineModel(c, model, inputs);
      if (failed(outputs))
        return failure();
      for (auto [output, type] : llvm::zip_equal(*outputs, model.getResultTypes())) {
        output = dropAxes(c, output, 0);
        Dims missing = getRowDims(type);
        for (auto [size, present] : llvm::zip_equal(missing, getDims(output)))
          size = size - present;
        output = c.create<PadOp>(output, c.scalarLike(output, 0), Dims(missing.size(), 0), missing);
      }
      return outputs;
    };
    auto makeZeros = [&]() -> Results {
      return llvm::map_to_vector(model.getResultTypes(), [&](Type type) {
        return broadcast(c, c.scalar(getElementTypeOrSelf(type), 0), getRowDims(type));
      });
    };
    return branch(c, Expr(c, c.sizeScalar(used)) > 0, compute, makeZeros);
  }

  func::FuncOp model;
  unsigned maskIndex;
  Dim batch, length;
  Draft &draft;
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
  OwningOpRef<ModuleOp> module = ModuleOp::create(model.getLoc());
  Attempt attempt = {/*assumesUsualSizes=*/true};
  Draft draft(*module, attempt);
  if (failed(PaddingRemover(model, model.getArgument(index), draft).run()))
    return nullptr;
  return module;
}
