#include "quantc/Analysis/StateReaders.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "quantc/Interpreter/Functions.h"

using namespace mlir;
using namespace mlir::qc;
using Step = StatePath::Step;

SmallVector<Operation *> qc::collectWrites(StateOp state) {
  return llvm::filter_to_vector(state->getUsers(), isStateWrite);
}

SmallVector<Operation *> qc::collectReads(StateOp state) {
  SmallVector<Operation *> reads = llvm::filter_to_vector(state->getUsers(), isStateRead);
  for (Operation *write : collectWrites(state))
    llvm::append_range(reads, write->getUsers());
  return reads;
}

void qc::eraseState(StateOp state) {
  for (Operation *write : collectWrites(state))
    write->erase();
  state.erase();
}

void StatePath::transpose(ArrayRef<int64_t> perm) {
  std::optional<int64_t> axis = getPositionAxis();
  steps.push_back({Step::Kind::Transpose, applyPermutation(getDims(), perm),
                   axis ? std::optional(invertPermutationVector(perm)[*axis]) : std::nullopt,
                   llvm::to_vector(perm)});
}

Value StatePath::applyTo(ImplicitLocOpBuilder &builder, Value value) const {
  std::optional<int64_t> first = steps.front().positionAxis;
  Dim length = first ? qc::getDims(value)[*first] : 0;
  for (const Step &step : steps) {
    Dims dims = step.dims;
    if (step.positionAxis)
      dims[*step.positionAxis] = length;
    if (step.kind == Step::Kind::Reshape)
      value = builder.createOrFold<ReshapeOp>(value, dims);
    else if (step.kind == Step::Kind::Transpose)
      value = builder.createOrFold<TransposeOp>(value, step.perm);
    else
      value = SliceOp::create(builder, value, step.axis, step.start, dims[step.axis], step.step);
  }
  return value;
}

void StateReader::redirect(ImplicitLocOpBuilder &builder, const StatePath &path, Value matrices) {
  Dims dims = getDims(product.getRhs());
  if (isa<DenseOp>(product))
    matrices = TransposeOp::create(builder, matrices, ArrayRef<int64_t>{1, 0});
  if (std::optional<int64_t> axis = path.getPositionAxis()) {
    int64_t own = isa<DenseOp>(product) ? 1 - *axis : *axis;
    matrices = builder.createOrFold<SliceOp>(matrices, own, firstPosition, dims[own]);
  }
  product->setOperand(1, builder.createOrFold<BroadcastOp>(matrices, dims));
}

namespace {

class ReaderSearch {
public:
  explicit ReaderSearch(StateOp state) : state(state) {
    auto function = state->getParentOfType<func::FuncOp>();
    TokenCounts tokens = TokenCounts::of(function);
    changing = getLateSymbols(function);
    changing.insert_range(std::array{*tokens.past.getSymbol(), *tokens.count.getSymbol()});
  }

  SmallVector<ReaderGroup, 1> run() {
    Step whole = {Step::Kind::Reshape, getDims(state.getType()), std::nullopt};
    if (auto cache = dyn_cast<CacheType>(state.getType())) {
      whole.positionAxis = cache.getAxis();
      whole.dims[cache.getAxis()] = 0;
    } else if (!state.getConstant()) {
      return {};
    }
    for (Operation *read : collectReads(state))
      if (getElementTypeOrSelf(read->getResult(0)).isF32())
        findReaders(read->getOperand(0), read->getResult(0), {{whole}});
    return groups;
  }

private:
  bool isFixed(const Dim &size) const { return findSymbols(size, changing).empty(); }

  void findReaders(Value version, Value value, const StatePath &path) {
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (isa<DenseOp, BatchMatmulOp>(user) && use.getOperandNumber() == 1 &&
          !cast<ProductOpInterface>(user).getInt16())
        addReader({cast<ProductOpInterface>(user), version, path.firstPosition}, path);
      else if (std::optional<StatePath> longer = extend(path, user))
        findReaders(version, user->getResult(0), *longer);
    }
  }

  std::optional<StatePath> extend(StatePath path, Operation *view) const {
    if (auto transpose = dyn_cast<TransposeOp>(view)) {
      path.transpose(transpose.getPerm());
      return path;
    }
    if (!isa<ReshapeOp, SliceOp, BroadcastOp>(view) || path.isBroadcast)
      return std::nullopt;
    Dims from = getDims(view->getOperand(0)), to = getDims(view->getResult(0));
    Step step = {Step::Kind::Reshape, to, path.getPositionAxis()};
    if (auto slice = dyn_cast<SliceOp>(view)) {
      if (slice.getAxis() == step.positionAxis && slice.getStep() == 1) {
        path.firstPosition = path.firstPosition + slice.getStart().getValue();
        return path;
      }
      step = {Step::Kind::Slice, to,
              step.positionAxis, {},
              slice.getAxis(),   slice.getStart().getValue(),
              slice.getStep()};
      if (step.axis == step.positionAxis || !isFixed(step.start))
        return std::nullopt;
    } else if (isa<BroadcastOp>(view)) {
      size_t added = to.size() - from.size();
      path.isBroadcast = true;
      step.dims = from;
      step.dims.insert(step.dims.begin(), added, 1);
      if (!broadcastsTo(from, to))
        return std::nullopt;
      if (step.positionAxis) {
        *step.positionAxis += static_cast<int64_t>(added);
        if (step.dims[*step.positionAxis] != to[*step.positionAxis])
          return std::nullopt;
      }
    } else if (step.positionAxis) {
      step.positionAxis = findKeptAxis(from, *step.positionAxis, to);
      if (!step.positionAxis)
        return std::nullopt;
    }
    if (step.positionAxis)
      step.dims[*step.positionAxis] = 0;
    if (!llvm::all_of(step.dims, [&](const Dim &size) { return isFixed(size); }))
      return std::nullopt;
    path.steps.push_back(step);
    return path;
  }

  /// Where an axis is after a reshape, if it stays whole and alone.
  static std::optional<int64_t> findKeptAxis(ArrayRef<Dim> from, int64_t axis, ArrayRef<Dim> to) {
    for (int64_t kept : llvm::seq(llvm::size(to)))
      if (to[kept] == from[axis] &&
          product(to.take_front(kept)) == product(from.take_front(axis)) &&
          product(to.drop_front(kept + 1)) == product(from.drop_front(axis + 1)))
        return kept;
    return std::nullopt;
  }

  void addReader(StateReader reader, StatePath path) {
    Dims whole = getDims(reader.product.getRhs());
    int64_t rank = llvm::size(whole);
    std::optional<int64_t> positionAxis = path.getPositionAxis();
    for (int64_t axis : {rank - 2, rank - 1})
      if (axis != positionAxis && path.getDims()[axis] != whole[axis])
        return;
    if (positionAxis.value_or(rank) < rank - 2)
      return;
    if (isa<DenseOp>(reader.product))
      path.transpose({1, 0});
    // A product can start at any depth, but only at a whole vector of columns.
    if (path.getPositionAxis() == rank - 1 && !reader.firstPosition.divideExactly(kLanes))
      return;
    auto *known = llvm::find_if(
        groups, [&](const ReaderGroup &each) { return each.path.steps == path.steps; });
    (known == groups.end() ? groups.emplace_back(ReaderGroup{path, {}}) : *known)
        .readers.push_back(reader);
  }

  StateOp state;
  /// The symbols whose values differ from run to run.
  llvm::StringSet<> changing;
  SmallVector<ReaderGroup, 1> groups;
};

} // namespace

SmallVector<ReaderGroup, 1> qc::findReaderGroups(StateOp state) {
  return ReaderSearch(state).run();
}

DerivedState::DerivedState(StateOp source, ArrayRef<Dim> dims, std::optional<int64_t> positionAxis,
                           Type element, bool isPacked) {
  MLIRContext *context = source.getContext();
  RankedTensorType contents = getTensorType(dims, element);
  Type type = StateType::get(context, contents);
  if (auto cache = dyn_cast<CacheType>(source.getType()))
    type = CacheType::get(context, contents, *positionAxis, cache.getCapacity())
               .withLength(cache.getLength());
  OpBuilder builder(source);
  versions[source] = StateOp::create(builder, source.getLoc(), type, source.getPast(),
                                     source.getPresent(), source.getConstant(), isPacked);
}

void DerivedState::write(OpBuilder &builder, Operation *original, Value values) {
  auto append = dyn_cast<CacheAppendOp>(original);
  Value written = createWrite(builder, original->getLoc(), versions.at(original->getOperand(0)),
                              values, /*isFirstRun=*/append && append.getStart() == 0);
  versions[original->getResult(0)] = written;
}

Value DerivedState::read(OpBuilder &builder, Location loc, Value version) const {
  return createRead(builder, loc, versions.at(version), builder.getF32Type());
}
