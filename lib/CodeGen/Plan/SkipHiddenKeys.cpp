// Lets each row block of attention leave out the keys that a mask hides from all its rows. This
// pass shows that the chain has a form for which that is exact, and `plan.find_keys` checks at run
// time that the numbers are such too.

#include "NestBuilder.h"
#include "mlir/IR/IRMapping.h"
#include "quantc/CodeGen/Plan/Passes.h"
#include "quantc/CodeGen/Support/ChoiceLog.h"
#include "quantc/Target/Panels.h"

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

static bool isPlainFloatProduct(TiledProductOp op) {
  return op && op.getLhs().getType().getElement().isF32() &&
         op.getSegments().getElements().empty() && !op.getSchedule().getFewColumns();
}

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

/// A chain of a product, any pointwise nests, a softmax and another product.
class Attention {
public:
  explicit Attention(plan::ChainOp chain) : stages(llvm::to_vector(chain.getOps<NestOp>())) {}

  /// Why the keys cannot be skipped, if they cannot.
  std::optional<StringRef> findObstacle() {
    if (!matchStages())
      return "it is not a softmax between two float products";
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

  bool matchStages() {
    if (stages.size() < 3)
      return false;
    auto getAnchor = [](NestOp stage) { return stage.getAnchor().getOperation(); };
    scores = dyn_cast_if_present<TiledProductOp>(getAnchor(stages.front()));
    softmax = dyn_cast_if_present<plan::SoftmaxOp>(getAnchor(stages.end()[-2]));
    mix = dyn_cast_if_present<TiledProductOp>(getAnchor(stages.back()));
    length = stages.front().getDims().back();
    if (!softmax || !isPlainFloatProduct(scores) || scores.getDepthCapacity() ||
        !isPlainFloatProduct(mix))
      return false;
    for (NestOp stage : llvm::drop_end(stages)) {
      if (stage.getDims().back() != length ||
          !llvm::hasSingleElement(stage.getOps<plan::StoreOp>()) ||
          !llvm::all_of(*stage.getBody(), [&](Operation &op) {
            return &op == scores || &op == softmax || op.hasTrait<Pointwise>() ||
                   isa<plan::ViewOp, plan::LoadOp, plan::StoreOp>(op);
          }))
        return false;
      passed[Access::of(getStore(stage).getView()).buffer] = getStore(stage).getValue();
    }
    // Of what the other stages store, the last may read only the softmax's result, as its rows.
    return Access::of(mix.getLhs()).buffer ==
               Access::of(getStore(softmax.getParentOp()).getView()).buffer &&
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
    bool result = op == scores || (op->hasTrait<Pointwise>() && countDependents(op) > 0);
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
    if (op == scores || !dependsOnSum(value))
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
  /// Exporters write a select that gives zeros to a row that is hidden wholly.
  bool followsSoftmax(Value value) {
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
    for (plan::LoadOp load : operands)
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
    // The last bit of tanh need not be monotonic. But the range of the sums holds all its results,
    // unless its operand may be NaN, which this difference passes on.
    Value operand = clones.lookup(op->getOperand(0));
    Value zero = SubOp::create(nest, operand, operand);
    clones.map(source, AddOp::create(nest, zero, clones.lookup(scores->getResult(0))).getResult());
    return clones.lookup(source);
  }

  DimAttr attr(const Dim &dim) { return DimAttr::get(scores.getContext(), dim); }

  void addFinder() {
    if (!mix.getDepthCapacity())
      mix.setDepthCapacityAttr(attr(length));
    NestBuilder nest(softmax.getLoc(), shape);
    IRMapping clones;
    clones.map(scores.getResult(), plan::AnySumOp::create(nest).getResult());
    Value score = cloneScore(nest, softmax.getInput(), clones);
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
        move(view, getFirstKey() * scores.getLength().getValue());
      else if (!passed.contains(view.getBuffer()))
        move(view, getFirstKey() * view.getLayout().strides.back());
  }

  void narrowDepth() {
    mix.setLengthAttr(attr(getKeyCount()));
    move(mix.getPanels(), getFirstKey() * kPanelColumns);
    OpBuilder builder(mix.getContext());
    builder.setInsertionPointAfter(mix);
    auto check = plan::CheckZeroOp::create(builder, mix.getLoc(), mix);
    mix.getResult().replaceAllUsesExcept(check, check);
  }

  SmallVector<NestOp> stages;
  /// The products with the keys and with the values.
  TiledProductOp scores, mix;
  plan::SoftmaxOp softmax;
  /// The number of keys, and the shape of the nest that finds those that are seen.
  Dim length;
  Dims shape;
  /// What each row buffer holds.
  DenseMap<Value, Value> passed;
  DenseMap<Value, bool> dependents;
  /// The masks, biases and scales of the scores.
  SmallVector<plan::LoadOp> operands;
};

struct SkipHiddenKeys final : qc::impl::SkipHiddenKeysPassBase<SkipHiddenKeys> {
  void runOnOperation() override {
    for (plan::ChainOp chain : collectOps<plan::ChainOp>(getOperation())) {
      Attention attention(chain);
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
