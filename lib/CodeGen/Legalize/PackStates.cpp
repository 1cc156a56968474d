// Gives each way in which a state is read storage of its own. For keys that a product reads
// transposed:
//
//     %all = qc.cache_append %cache, %new          %all = qc.cache_append %packed, transpose(%new)
//     %rhs = transpose(qc.cache_read %all)    =>   %rhs = qc.cache_read %all
//
// So a run moves and packs only the new positions.

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Transforms/RegionUtils.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/CodeGen/Support/ChoiceLog.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Target/Panels.h"

namespace mlir::qc {
#define GEN_PASS_DEF_PACKSTATESPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using codegen::ChoiceLog;

/// The reads of a state, before and after the run writes it.
static SmallVector<Operation *> collectReads(StateOp state) {
  SmallVector<Operation *> reads = llvm::filter_to_vector(state->getUsers(), isStateRead);
  for (Operation *write : llvm::make_filter_range(state->getUsers(), isStateWrite))
    llvm::append_range(reads, write->getUsers());
  return reads;
}

namespace {

/// A view that does the same to a cache at every length, and so also to its new positions alone.
struct Step {
  bool operator==(const Step &other) const {
    return std::tie(kind, dims, perm, axis, start, step) ==
           std::tie(other.kind, other.dims, other.perm, other.axis, other.start, other.step);
  }

  enum class Kind : uint8_t { Reshape, Transpose, Slice } kind;
  /// The result's sizes, with zero for the positions.
  Dims dims;
  /// The result's axis for the positions. A constant state has none.
  std::optional<int64_t> positionAxis;
  SmallVector<int64_t> perm = {};
  int64_t axis = 0;
  Dim start = 0;
  int64_t step = 1;
};

/// The way from a state's contents to a view of them.
struct Path {
  const Dims &getDims() const { return steps.back().dims; }
  std::optional<int64_t> getPositionAxis() const { return steps.back().positionAxis; }

  void transpose(ArrayRef<int64_t> perm) {
    std::optional<int64_t> axis = getPositionAxis();
    steps.push_back({Step::Kind::Transpose, applyPermutation(getDims(), perm),
                     axis ? std::optional(invertPermutationVector(perm)[*axis]) : std::nullopt,
                     llvm::to_vector(perm)});
  }

  Value applyTo(ImplicitLocOpBuilder &builder, Value value) const {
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

  /// The first step changes nothing. A broadcast is no step, since a product can repeat a matrix.
  SmallVector<Step, 4> steps;
  bool isBroadcast = false;
  /// The positions that slices have left out at the start. They stay in the packed cache.
  Dim firstPosition = 0;
};

/// A product whose right operand is a view of a state.
struct Reader {
  ProductOpInterface product;
  /// The state as it is declared, or as it has been written.
  Value state;
  /// The first position of a cache that the product reads.
  Dim firstPosition;
};

class StatePacker {
public:
  StatePacker(StateOp state, const TokenCounts &tokens)
      : state(state), builder(state.getLoc(), state) {
    changing = getLateSymbols(state->getParentOfType<func::FuncOp>());
    changing.insert_range(std::array{*tokens.past.getSymbol(), *tokens.count.getSymbol()});
    versions.push_back(state);
    for (Operation *user : state->getUsers())
      if (isStateWrite(user))
        versions.push_back(user->getResult(0));
  }

  void pack(const ChoiceLog &log) {
    Step whole = {Step::Kind::Reshape, getDims(state.getType()), std::nullopt};
    if (auto cache = dyn_cast<CacheType>(state.getType())) {
      whole.positionAxis = cache.getAxis();
      whole.dims[cache.getAxis()] = 0;
    } else if (!state.getConstant()) {
      return;
    }
    for (Operation *read : collectReads(state))
      if (getElementTypeOrSelf(read->getResult(0)).isF32())
        findReaders(read->getOperand(0), read->getResult(0), {{whole}});
    for (const auto &[path, readers] : layouts) {
      packFor(path, readers);
      log.record(state, "packed", state.getPast(), "only views lead from it to a float product");
    }
  }

private:
  bool isFixed(const Dim &size) const { return findSymbols(size, changing).empty(); }

  void findReaders(Value version, Value value, const Path &path) {
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (isa<DenseOp, BatchMatmulOp>(user) && use.getOperandNumber() == 1 &&
          !cast<ProductOpInterface>(user).getInt16())
        addReader({cast<ProductOpInterface>(user), version, path.firstPosition}, path);
      else if (std::optional<Path> longer = extend(path, user))
        findReaders(version, user->getResult(0), *longer);
    }
  }

  std::optional<Path> extend(Path path, Operation *view) const {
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

  void addReader(Reader reader, Path path) {
    Dims whole = getDims(reader.product.getRhs());
    int64_t rank = llvm::size(whole);
    std::optional<int64_t> positionAxis = path.getPositionAxis();
    for (int64_t axis : {rank - 2, rank - 1})
      if (axis != positionAxis && path.getDims()[axis] != whole[axis])
        return;
    if (positionAxis.value_or(rank) < rank - 2)
      return;
    // A packed matrix has its depth before its columns.
    if (isa<DenseOp>(reader.product))
      path.transpose({1, 0});
    // A product can start at any depth, but only at the first column of a panel.
    if (path.getPositionAxis() == rank - 1 && !reader.firstPosition.divideExactly(kPanelColumns))
      return;
    auto *known =
        llvm::find_if(layouts, [&](const auto &each) { return each.first.steps == path.steps; });
    (known == layouts.end() ? layouts.emplace_back(path, SmallVector<Reader>()) : *known)
        .second.push_back(reader);
  }

  void packFor(const Path &path, ArrayRef<Reader> readers) {
    MLIRContext *context = builder.getContext();
    auto contents = getTensorType(path.getDims(), getContents(state.getType()).getElementType());
    Type type = StateType::get(context, contents);
    if (auto cache = dyn_cast<CacheType>(state.getType()))
      type = CacheType::get(context, contents, *path.getPositionAxis(), cache.getCapacity())
                 .withLength(cache.getLength());
    builder.setInsertionPoint(state);
    Value packed = StateOp::create(builder, type, state.getPast(), state.getPresent(),
                                   state.getConstant(), /*packed=*/true);
    DenseMap<Value, Value> packedVersions = {{state, packed}};
    for (Value version : llvm::drop_begin(versions)) {
      Operation *write = version.getDefiningOp();
      auto append = dyn_cast<CacheAppendOp>(write);
      builder.setInsertionPoint(write);
      packedVersions[version] =
          createWrite(builder, write->getLoc(), packed, path.applyTo(builder, write->getOperand(1)),
                      /*isFirstRun=*/append && append.getStart() == 0);
    }
    for (auto [product, version, firstPosition] : readers) {
      builder.setInsertionPoint(product);
      Value rhs =
          createRead(builder, product.getLoc(), packedVersions[version], builder.getF32Type());
      if (isa<DenseOp>(product))
        rhs = TransposeOp::create(builder, rhs, ArrayRef<int64_t>{1, 0});
      Dims dims = getDims(product.getRhs());
      if (std::optional<int64_t> axis = path.getPositionAxis()) {
        int64_t own = isa<DenseOp>(product) ? 1 - *axis : *axis;
        rhs = builder.createOrFold<SliceOp>(rhs, own, firstPosition, dims[own]);
      }
      product->setOperand(1, builder.createOrFold<BroadcastOp>(rhs, dims));
    }
  }

  StateOp state;
  ImplicitLocOpBuilder builder;
  /// The symbols whose values differ from run to run.
  llvm::StringSet<> changing;
  /// The state as it is declared, and then each result of writing it.
  SmallVector<Value> versions;
  SmallVector<std::pair<Path, SmallVector<Reader>>, 1> layouts;
};

} // namespace

/// Whether a state with a position for each token, or one from the encoder, still reaches the right
/// operand of a product. A recurrent state does not count, since each run changes all of it.
static bool isRepackedInEachRun(StateOp state, const TokenCounts &tokens) {
  auto keepsPositions = [&](Value value) {
    return state.getConstant() || product(getDims(value)).mentions(tokens.past);
  };
  SetVector<Operation *> reached(llvm::from_range, collectReads(state));
  for (size_t i = 0; i < reached.size(); ++i) {
    Value value = reached[i]->getResult(0);
    if (!keepsPositions(value))
      continue;
    for (Operation *user : value.getUsers()) {
      if (auto product = dyn_cast<ProductOpInterface>(user); product && product.getRhs() == value)
        return true;
      if (isa<ViewOpInterface, ConcatOp>(user) || user->hasTrait<Pointwise>())
        reached.insert(user);
    }
  }
  return false;
}

static StringRef explainRepacking(StateOp state) {
  return isa<StateType>(state.getType()) && !state.getConstant()
             ? "the model cuts it to a window"
             : "the model quantizes, cuts or changes its positions before a product reads them";
}

static void warnOfRepacking(ArrayRef<StateOp> states) {
  StateOp first = states.front();
  InFlightDiagnostic warning = emitWarning(UnknownLoc::get(first.getContext()));
  warning << "each token copies all of '" << first.getPast() << "'";
  if (states.size() > 1)
    warning << " and of " << states.size() - 1 << " more";
  warning << ", which slows long sequences: " << explainRepacking(first);
}

namespace {

struct PackStates final : qc::impl::PackStatesPassBase<PackStates> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SmallVector<StateOp> states = collectOps<StateOp>(function);
    if (states.empty())
      return;
    if (failed(verifyGenerator(function)))
      return signalPassFailure();
    llvm::erase_if(states, std::mem_fn(&StateOp::getPacked));
    TokenCounts tokens = TokenCounts::of(function);
    for (StateOp state : states)
      StatePacker(state, tokens).pack(log);
    IRRewriter rewriter(&getContext());
    (void)runRegionDCE(rewriter, function.getBody());
    SmallVector<StateOp> repacked;
    for (StateOp state : states) {
      if (!keepIfRead(state, rewriter))
        continue;
      bool isRepacked = isRepackedInEachRun(state, tokens);
      log.record(state, isRepacked ? "repacked" : "row_major", state.getPast(),
                 isRepacked ? explainRepacking(state) : "no product needs it in panels");
      if (isRepacked)
        repacked.push_back(state);
    }
    if (!repacked.empty())
      warnOfRepacking(repacked);
  }

  /// Erases a state that nothing reads. One that stays is read in its own type, since only a
  /// product widens halves as it loads them.
  static bool keepIfRead(StateOp state, RewriterBase &rewriter) {
    SmallVector<Operation *> reads = collectReads(state);
    if (reads.empty()) {
      for (Operation *write : llvm::filter_to_vector(state->getUsers(), isStateWrite))
        write->erase();
      state.erase();
      return false;
    }
    for (Operation *read : reads) {
      rewriter.setInsertionPoint(read);
      Value stored = createRead(rewriter, read->getLoc(), read->getOperand(0),
                                getContents(state.getType()).getElementType());
      rewriter.replaceOp(read,
                         rewriter.createOrFold<CastOp>(read->getLoc(), stored,
                                                       getElementTypeOrSelf(read->getResult(0))));
    }
    return true;
  }

  ChoiceLog log{getArgumentName()};
};

} // namespace
