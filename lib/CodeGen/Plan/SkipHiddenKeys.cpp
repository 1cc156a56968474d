// Lets each row block of attention leave out the keys that a mask hides from all its rows. This
// pass shows that the chain has a form for which that is exact, and `plan.find_keys` checks at run
// time that the numbers are such too.

#include "NestBuilder.h"
#include "mlir/IR/IRMapping.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/CodeGen/Support/ChoiceLog.h"
#include "quantc/Target/Multiplier.h"
#include "quantc/Target/Target.h"

#include <cmath>

namespace mlir::qc {
#define GEN_PASS_DEF_SKIPHIDDENKEYSPASS
#include "quantc/CodeGen/Plan/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using plan::getFirstKey;
using plan::getKeyCount;
using plan::NestOp;
using plan::TiledProductOp;

/// All the weights of which a value is loaded, if it is.
static std::optional<Tensor> findWeights(Value value) {
  auto load = value.getDefiningOp<plan::LoadOp>();
  auto weights =
      load ? Access::of(load.getView()).buffer.getDefiningOp<plan::WeightsOp>() : nullptr;
  return weights ? std::optional(Tensor::fromAttr(weights.getValue())) : std::nullopt;
}

static bool isAlways(Value value, double number) {
  std::optional<Tensor> weights = findWeights(value);
  return weights && weights->allOf([&](double element) { return element == number; });
}

/// The score, or NaN if `operand` is not finite. A key with a score of NaN is never left out.
static Value spoil(NestBuilder &nest, Value score, Value operand) {
  return AddOp::create(nest, score, SubOp::create(nest, operand, operand));
}

static bool isFloat(TiledProductOp op) { return getElementTypeOrSelf(op).isF32(); }

/// Whether the last stage may be computed a second time, after a first with the wrong sign of a
/// zero. A range remembers both times, so that sign must not decide any other number.
static bool canRepeat(NestOp stage) {
  return stage.getOps<plan::LookUpOp>().empty() &&
         (stage.getOps<plan::WidenRangeOp>().empty() ||
          llvm::all_of(*stage.getBody(), [](Operation &op) {
            return !op.hasTrait<Pointwise>() || isa<AddOp, MulOp, SelectOp, CastOp>(op);
          }));
}

namespace {

/// A chain of a product, any pointwise nests, a softmax and another product. With int16, the rows
/// of each product are rounded first.
class Attention {
public:
  Attention(plan::ChainOp chain, const Target &target)
      : target(target), stages(llvm::to_vector(chain.getOps<NestOp>())) {}

  /// Why the keys cannot be skipped, if they cannot.
  std::optional<StringRef> findObstacle() {
    if (!matchStages())
      return "it is not a softmax between two products of floats or int16";
    if ((getAlignment() - length).isKnownNonNegative())
      return "one tile has all the keys";
    if (!dependsOnSum(softmax.getInput()) || !isMonotonic(softmax.getInput()))
      return "the scores are not known to lie between those of the lowest and the highest sum";
    if (llvm::none_of(operands, [&](plan::LoadOp load) { return mayHideKeys(load); }))
      return "it has no mask";
    if (!followsSoftmax(getStore(softmax.getParentOp()).getValue()))
      return "a hidden key may get a weight after the softmax";
    if (!canRepeat(stages.back()))
      return "its last stage cannot be repeated";
    for (NestOp stage : stages) {
      shape = getScoreShape(stage);
      if (llvm::all_of(getFinderViews(), [&](Value view) { return reshape(view).has_value(); }))
        return std::nullopt;
    }
    return "its stages count the matrices in too many ways";
  }

  void skipHiddenKeys() {
    addFinder();
    for (NestOp stage : llvm::drop_end(stages))
      narrowColumns(stage);
    narrowDepth();
  }

private:
  static plan::StoreOp getStore(NestOp stage) { return *stage.getOps<plan::StoreOp>().begin(); }

  template <typename Anchor>
  static Anchor getAnchor(NestOp stage) {
    return dyn_cast_if_present<Anchor>(stage.getAnchor().getOperation());
  }

  const Geometry &getGeometry(TiledProductOp op) const {
    return target.getMultiplier(op.getLhs().getType().getElement()).geometry;
  }

  /// Whether the product can start and end at any multiple of 16, of its depth and of its columns.
  bool canTakeRange(TiledProductOp op) const {
    Type element = op ? op.getLhs().getType().getElement() : Type();
    return op && (element.isF32() || element.isInteger(16)) &&
           op.getSegments().getElements().empty() && !op.getSchedule().getFewColumns() &&
           kPanelColumns % (getGeometry(op).tupleSize * getGeometry(op).unroll) == 0;
  }

  /// The depth for which each of the product's panels has memory.
  Dim getPanelDepth(TiledProductOp op) const {
    if (DimAttr capacity = op.getDepthCapacityAttr())
      return capacity.getValue();
    Panels panels = {
        &getGeometry(op), {}, op.getLength().getValue(), /*segments=*/1, kPanelColumns};
    return panels.getIterations() * panels.getIterationDepth();
  }

  bool matchStages() {
    // The rounding of the queries stays as it is.
    if (!stages.empty() && getAnchor<plan::RoundRowsOp>(stages.front()))
      stages.erase(stages.begin());
    if (stages.size() < 3)
      return false;
    auto rounding = getAnchor<plan::RoundRowsOp>(stages.end()[-2]);
    ArrayRef<NestOp> scoring = ArrayRef(stages).drop_back(rounding ? 2 : 1);
    scores = getAnchor<TiledProductOp>(stages.front());
    softmax = getAnchor<plan::SoftmaxOp>(scoring.back());
    mix = getAnchor<TiledProductOp>(stages.back());
    length = stages.front().getDims().back();
    if (!softmax || !canTakeRange(scores) || scores.getDepthCapacity() || !canTakeRange(mix) ||
        !scores->hasOneUse() || isFloat(scores) != isFloat(mix))
      return false;
    sum = isFloat(scores) ? scores : *scores->user_begin();
    if ((!isFloat(scores) && !isa<CastOp>(sum)) ||
        !getElementTypeOrSelf(sum->getResult(0)).isF32() ||
        getElementTypeOrSelf(scores).isInteger(64))
      return false;
    for (NestOp stage : scoring) {
      if (stage.getDims().back() != length ||
          !llvm::hasSingleElement(stage.getOps<plan::StoreOp>()) ||
          !llvm::all_of(*stage.getBody(), [&](Operation &op) {
            return &op == scores || &op == softmax || op.hasTrait<Pointwise>() ||
                   isa<plan::ViewOp, plan::LoadOp, plan::StoreOp>(op);
          }))
        return false;
      passed[Access::of(getStore(stage).getView()).buffer] = getStore(stage).getValue();
    }
    // Of what those stages store, the later ones may read only the softmax's result, as their rows.
    auto isSame = [](Value a, Value b) { return Access::of(a).buffer == Access::of(b).buffer; };
    Value weights = getStore(softmax.getParentOp()).getView();
    return (!rounding || isSame(rounding.getInput(), weights)) &&
           isSame(mix.getLhs(), rounding ? Value(rounding.getCodes()) : weights) &&
           llvm::all_of(stages.back().getOps<plan::LoadOp>(),
                        [&](plan::LoadOp load) { return resolve(load) == load; });
  }

  /// The first product starts at a whole tile, so that it reads no panel beyond its matrix.
  int64_t getAlignment() { return scores.getSchedule().getTilePanels() * kPanelColumns; }

  /// What an earlier stage has stored, if the value is a load of that.
  Value resolve(Value value) const {
    auto load = value.getDefiningOp<plan::LoadOp>();
    Value stored = load ? passed.lookup(Access::of(load.getView()).buffer) : Value();
    return stored ? resolve(stored) : value;
  }

  /// Also collects the loads on which the value depends.
  bool dependsOnSum(Value value) {
    value = resolve(value);
    if (auto known = dependents.find(value); known != dependents.end())
      return known->second;
    Operation *op = value.getDefiningOp();
    if (auto load = dyn_cast<plan::LoadOp>(op))
      operands.push_back(load);
    bool result = op == sum || (op->hasTrait<Pointwise>() && countDependents(op) > 0);
    return dependents[value] = result;
  }
  int64_t countDependents(Operation *op) {
    return llvm::count_if(op->getOperands(), [&](Value x) { return dependsOnSum(x); });
  }

  /// Whether the value only rises or only falls with the sum. Rounding keeps that true. A maximum
  /// must come last, since it could conceal an overflow from the ops after it.
  bool isMonotonic(Value value) {
    value = resolve(value);
    Operation *op = value.getDefiningOp();
    if (op == sum || !dependsOnSum(value))
      return true;
    bool isFirst = dependsOnSum(op->getOperand(0));
    bool keepsOrder = isa<AddOp, SubOp, MulOp, MulAddOp, TanhOp>(op) ||
                      (isa<DivOp, QuantizeOp, DequantizeOp>(op) && isFirst) ||
                      (isa<SelectOp>(op) && !isFirst) ||
                      (isa<CastOp>(op) && isa<FloatType>(getElementTypeOrSelf(value))) ||
                      (isa<MaxOp>(op) && value == resolve(softmax.getInput()));
    Type element = getElementTypeOrSelf(value);
    return keepsOrder && countDependents(op) == 1 &&
           (isa<TanhOp>(op) ? element.isF32() : !element.isInteger() || isa<QuantizeOp>(op)) &&
           llvm::all_of(op->getOperands(), [&](Value x) { return isMonotonic(x); });
  }

  /// Stages are a little faster for a constant length. So that is given up only for a mask that
  /// differs from row to row, and not for one of padding, which may well hide nothing.
  bool mayHideKeys(plan::LoadOp load) const {
    Access access = Access::of(load.getView());
    std::optional<Tensor> weights = findWeights(load);
    return access.strides.back() != 0 && (access.strides.end()[-2] != 0 || !length.getConstant()) &&
           !(weights && access.element.isF32() &&
             weights->allOf([](double bias) { return bias >= plan::kHiddenScore; }));
  }

  /// Whether the value is zero where the softmax is, and keeps a row of NaN from mixing with zeros.
  /// Exporters write a select that gives zeros to a row that is hidden wholly. Also collects the
  /// factors.
  bool followsSoftmax(Value value) {
    if (auto scaled = value.getDefiningOp<MulOp>()) {
      auto factor = resolve(scaled.getRhs()).getDefiningOp<plan::LoadOp>();
      if (factor)
        factors.push_back(factor);
      return factor && getElementTypeOrSelf(value).isF32() && followsSoftmax(scaled.getLhs());
    }
    if (auto cast = value.getDefiningOp<CastOp>())
      return isa<FloatType>(getElementTypeOrSelf(value)) && followsSoftmax(cast.getInput());
    auto select = value.getDefiningOp<SelectOp>();
    auto test = select ? select.getCondition().getDefiningOp<CompareOp>() : nullptr;
    if (!test)
      return value == softmax;
    bool findsNan = test.getPredicate() == Predicate::NotEqual && test.getLhs() == test.getRhs() &&
                    followsSoftmax(test.getLhs());
    bool findsHidden = test.getPredicate() == Predicate::Equal &&
                       resolve(test.getLhs()) == resolve(softmax.getInput()) &&
                       isAlways(test.getRhs(), -HUGE_VAL);
    return (findsNan || findsHidden) && isAlways(select.getOnTrue(), 0) &&
           followsSoftmax(select.getOnFalse());
  }

  Dims getScoreShape(NestOp stage) const {
    Dims dims = stage.getDims();
    dims.back() = length;
    return dims;
  }

  SmallVector<Value> getFinderViews() {
    SmallVector<Value> views = {scores.getLhs(), scores.getPanels(), mix.getPanels()};
    for (plan::LoadOp load : llvm::concat<plan::LoadOp>(operands, factors))
      views.push_back(load.getView());
    return views;
  }

  /// The same view in a nest of `shape`, which may count the matrices along other axes.
  std::optional<Access> reshape(Value view) const {
    Access access = Access::of(view);
    Dims from = getScoreShape(view.getDefiningOp<plan::ViewOp>().getParentOp());
    if (from == shape)
      return access;
    Layout matrices = {access.offset, Dims(ArrayRef(access.strides).drop_back(2))};
    std::optional<Layout> layout =
        matrices.reshape(ArrayRef(from).drop_back(2), ArrayRef(shape).drop_back(2));
    if (!layout)
      return std::nullopt;
    layout->strides.append(access.strides.end() - 2, access.strides.end());
    return access.with(*layout);
  }

  Value cloneScore(NestBuilder &nest, Value value, IRMapping &clones) const {
    Value source = resolve(value);
    Operation *op = source.getDefiningOp();
    if (clones.contains(source))
      return clones.lookup(source);
    if (auto load = dyn_cast<plan::LoadOp>(op)) {
      clones.map(source, nest.load(*reshape(load.getView())));
      return clones.lookup(source);
    }
    for (Value operand : op->getOperands())
      clones.map(operand, cloneScore(nest, operand, clones));
    if (!isa<TanhOp>(op) || !dependents.lookup(source))
      return nest.clone(*op, clones)->getResult(0);
    // The last bit of tanh need not be monotonic. But the range of the sums holds all its results.
    clones.map(source,
               spoil(nest, clones.lookup(sum->getResult(0)), clones.lookup(op->getOperand(0))));
    return clones.lookup(source);
  }

  DimAttr attr(const Dim &dim) { return DimAttr::get(scores.getContext(), dim); }

  void addFinder() {
    mix.setDepthCapacityAttr(attr(getPanelDepth(mix)));
    NestBuilder nest(softmax.getLoc(), shape);
    IRMapping clones;
    clones.map(sum->getResult(0), plan::AnySumOp::create(nest).getResult());
    Value score = cloneScore(nest, softmax.getInput(), clones);
    for (plan::LoadOp factor : factors)
      score = spoil(nest, score, cloneScore(nest, factor, clones));
    auto views = llvm::map_to_vector(llvm::ArrayRef<Value>(getFinderViews()).take_front(3),
                                     [&](Value view) { return nest.view(*reshape(view)); });
    plan::FindKeysOp::create(nest, score, views[0], views[1], views[2], scores.getLength(),
                             attr(stages.back().getDims().back()), mix.getDepthCapacityAttr(),
                             getAlignment());
    OpBuilder builder(stages.front());
    nest.finish(builder);
  }

  static void move(Value view, const Dim &elements) {
    Layout layout = Access::of(view);
    layout.offset = layout.offset + elements;
    view.getDefiningOp<plan::ViewOp>().setLayout(layout);
  }

  /// The rows of a row buffer hold only the keys that are left, from their start.
  void narrowColumns(NestOp stage) {
    Dims dims = stage.getDims();
    dims.back() = getKeyCount();
    stage.setShapeAttr(DimsAttr::fromDims(stage.getContext(), dims));
    for (plan::ViewOp view : stage.getOps<plan::ViewOp>())
      if (view.getResult() == scores.getPanels())
        move(view, getFirstKey() * getPanelDepth(scores));
      else if (!view.getBuffer().getDefiningOp<plan::RowBufferOp>())
        move(view, getFirstKey() * view.getLayout().strides.back());
  }

  void narrowDepth() {
    mix.setLengthAttr(attr(getKeyCount()));
    move(mix.getPanels(), getFirstKey() * kPanelColumns);
    if (!isFloat(mix))
      return;
    OpBuilder builder(mix.getContext());
    builder.setInsertionPointAfter(mix);
    auto check = plan::CheckZeroOp::create(builder, mix.getLoc(), mix);
    mix.getResult().replaceAllUsesExcept(check, check);
  }

  const Target &target;
  /// From the first product on.
  SmallVector<NestOp> stages;
  /// The products with the keys and with the values.
  TiledProductOp scores, mix;
  /// The op that gives the first product's sum as a float.
  Operation *sum = nullptr;
  plan::SoftmaxOp softmax;
  /// The number of keys, and the shape of the nest that finds those that are seen.
  Dim length;
  Dims shape;
  /// What each row buffer holds.
  DenseMap<Value, Value> passed;
  DenseMap<Value, bool> dependents;
  /// The masks, biases and scales of the scores.
  SmallVector<plan::LoadOp> operands;
  /// What the weights are multiplied by, such as the scale of each value.
  SmallVector<plan::LoadOp> factors;
};

struct SkipHiddenKeys final : qc::impl::SkipHiddenKeysPassBase<SkipHiddenKeys> {
  void runOnOperation() override {
    const Target *target = getTargetOf(getOperation());
    if (!target)
      return signalPassFailure();
    for (plan::ChainOp chain : collectOps<plan::ChainOp>(getOperation())) {
      Attention attention(chain, *target);
      std::optional<StringRef> obstacle = attention.findObstacle();
      log.record(chain, obstacle ? "all_keys" : "seen_keys", "",
                 obstacle.value_or("a mask may hide keys from a whole row block"));
      if (!obstacle)
        attention.skipHiddenKeys();
    }
  }

  ChoiceLog log{getArgumentName()};
};

} // namespace
