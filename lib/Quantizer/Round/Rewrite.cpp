#include "Round/Rewrite.h"

#include "Support/ModelCopy.h"
#include "mlir/Transforms/RegionUtils.h"
#include "quantc/Analysis/Int16Candidates.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Interpreter/RowScales.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Role = Activation::Role;

/// Whether the layer needs its input quantized. A product with weights in blocks does that itself.
static bool readsBytes(const Layer *layer) { return layer->isQuantized() && !layer->blocks; }

static bool isScaledByWindow(const Activation &activation) {
  return activation.isPerToken && activation.hasWindowsAsTokens();
}

namespace {

class Rewriter {
public:
  Rewriter(const QuantConfig &config, bool isSwitchable)
      : config(config), model(config.function),
        b(config.function->getLoc(), config.function->getContext()) {
    // Each layer gets its own input, so that identical layers still share their compiled kernels.
    if (isSwitchable)
      for (const Layer &layer : config.layers)
        switches[&layer] = model.addInput(getTensorType({}, b.getI1Type()));
  }

  OwningOpRef<ModuleOp> run() {
    for (const Activation &activation : config.activations)
      if (llvm::any_of(activation.consumers, readsBytes) && !isScaledByWindow(activation))
        round(activation);
    for (const Layer &layer : config.layers) {
      if (layer.isQuantized())
        replace(layer);
      else if (layer.isInt16() && switches.empty())
        roundToInt16(cast<ProductOpInterface>(model.copies.lookup(layer.op)));
    }
    IRRewriter rewriter(b);
    (void)runRegionDCE(rewriter, model.function.getBody());
    for (MulAddOp smoothing : smoothings)
      foldIntoNorm(smoothing);
    (void)runRegionDCE(rewriter, model.function.getBody());
    return std::move(model.module);
  }

private:
  /// The activation is `values`, times `rowScales` if it has those.
  struct Rounded {
    Value values, rowScales;
  };

  Value scalar(double value) { return createScalar(b, b.getLoc(), b.getF32Type(), value); }
  Value constant(ElementsAttr value) { return ConstantOp::create(b, value); }
  Value list(ArrayRef<float> values) {
    return constant(
        DenseElementsAttr::get(RankedTensorType::get(llvm::size(values), b.getF32Type()), values));
  }

  /// Computes the smallest scale that fits each row into the grid. A convolution mixes the
  /// positions of an image, so they share one scale.
  Value measureRows(Value x, const Activation &activation) {
    int64_t firstAxis =
        activation.role == Role::ConvInput && !isScaledByWindow(activation) ? 1 : getRank(x) - 1;
    return measureRowScales(b, x, firstAxis, activation.grid.getLow(), activation.grid.getHigh());
  }

  /// `rowScales` may be null.
  Rounded roundToGrid(Value x, Value rowScales, const Activation &activation) {
    if (rowScales)
      x = MulOp::create(b, x, DivOp::create(b, scalar(1), rowScales));
    bool isSigned = activation.role == Role::RightOperand;
    const Grid &grid = activation.grid;
    Value scale = scalar(grid.scale);
    Value zeroPoint =
        createScalar(b, b.getLoc(), isSigned ? b.getI8Type() : b.getIntegerType(8, false),
                     static_cast<double>(grid.zeroPoint - (isSigned ? Grid::kMiddle : 0)));
    Value bytes = QuantizeOp::create(b, x, scale, zeroPoint, std::nullopt, /*reciprocal=*/true);
    return {DequantizeOp::create(b, bytes, scale, zeroPoint), rowScales};
  }

  void round(const Activation &activation) {
    Value original = model.copies.lookup(activation.value), x = original;
    auto uses = llvm::to_vector(llvm::make_pointer_range(original.getUses()));
    b.setInsertionPointAfterValue(x);
    b.setLoc(activation.consumers.front()->op->getLoc());
    const Smoothing &smoothing = activation.smoothing;
    if (!smoothing.isIdentity())
      x = smoothings.emplace_back(
          MulAddOp::create(b, x, list(smoothing.factors), list(smoothing.offsets)));
    rounded[&activation] =
        roundToGrid(x, activation.isPerToken ? measureRows(x, activation) : Value(), activation);
    if (activation.role == Role::ConvInput && !activation.isPerToken &&
        llvm::all_of(activation.consumers, std::mem_fn(&Layer::isQuantized)))
      shareWithResiduals(uses, activation);
  }

  /// Feature maps are too large for the cache, so a residual sum reads the quantized map too, and
  /// the floats are never stored.
  void shareWithResiduals(ArrayRef<OpOperand *> uses, const Activation &activation) {
    Value real = rounded[&activation].values;
    auto source = real.getDefiningOp<DequantizeOp>();
    if (!activation.smoothing.isIdentity()) {
      auto scales = llvm::map_to_vector(activation.smoothing.factors,
                                        [&](float each) { return activation.grid.scale / each; });
      real = DequantizeOp::create(b, source.getInput(), list(scales), source.getZeroPoint(),
                                  getRank(real) - 1);
    }
    if (!switches.empty())
      real = SelectOp::create(b, switches.at(activation.consumers.front()), real,
                              model.copies.lookup(activation.value));
    auto isFeatureMap = [&](Value value) {
      return value.getType() == real.getType() && !value.getDefiningOp<ConstantOp>();
    };
    for (OpOperand *use : uses)
      if (isa<AddOp>(use->getOwner()) && llvm::all_of(use->getOwner()->getOperands(), isFeatureMap))
        use->set(real);
  }

  Value getOperand(const Activation &activation, Value floatOperand) {
    auto [values, rowScales] = rounded.at(&activation);
    if (floatOperand != model.copies.lookup(activation.value))
      values = cloneMovement(b, floatOperand.getDefiningOp<PadOp>(), values);
    return rowScales ? MulOp::create(b, values, rowScales) : values;
  }

  Value lookUp(const Layer &layer, GatherOp gather) {
    if (layer.blocks)
      return layer.blocks->createLookup(b, gather.getIndices());
    Value scales = constant(layer.scales);
    scales = ReshapeOp::create(b, scales, Dims{getDims(scales).front(), 1});
    Value rows = GatherOp::create(b, constant(layer.bytes), gather.getIndices(), 0);
    return MulOp::create(b, CastOp::create(b, rows, b.getF32Type()),
                         GatherOp::create(b, scales, gather.getIndices(), 0));
  }

  Value dequantizeWeights(const Layer &layer, Value bytes) {
    return DequantizeOp::create(b, bytes, constant(layer.scales),
                                createScalar(b, b.getLoc(), b.getI8Type(), 0), 0);
  }

  /// Builds the convolution as a dense layer whose rows are its windows (im2col).
  Value multiplyWindows(const Layer &layer, ConvOp conv) {
    Dims rows = getDims(conv), matrix = {rows.back(), conv.getDepth()};
    auto getWindows = [&](Value x) {
      Value windows = WindowOp::create(b, x, 1, conv.getWindows().front());
      rows.back() = product(ArrayRef<Dim>(getDims(windows)).take_back(2));
      return ReshapeOp::create(b, windows, rows);
    };
    // The windows overlap, so each position is measured once.
    Value largest = ReduceMaxOp::create(b, getWindows(measureRows(conv.getLhs(), *layer.lhs)), 2);
    auto [values, rowScales] = roundToGrid(getWindows(conv.getLhs()), largest, *layer.lhs);
    Value weights = dequantizeWeights(layer, ReshapeOp::create(b, constant(layer.bytes), matrix));
    return DenseOp::create(b, MulOp::create(b, values, rowScales), weights, b.getF32Type());
  }

  Value multiply(const Layer &layer, ProductOpInterface product) {
    if (layer.blocks) {
      Value x = product.getLhs();
      if (const Smoothing &smoothing = layer.lhs->smoothing; !smoothing.isIdentity())
        x = MulOp::create(b, x, list(smoothing.factors));
      return layer.blocks->createProduct(b, x, /*prefersIntegers=*/true);
    }
    if (isScaledByWindow(*layer.lhs))
      return multiplyWindows(layer, cast<ConvOp>(product.getOperation()));
    Value lhs = getOperand(*layer.lhs, product.getLhs());
    Value rhs = layer.rhs ? getOperand(*layer.rhs, product.getRhs())
                          : dequantizeWeights(layer, constant(layer.bytes));
    return product.rebuild(b, lhs, rhs, b.getF32Type(), {}, {});
  }

  /// Adds the correction to the layer's bias, if it has one.
  bool correctBias(const Layer &layer, Value result) {
    auto add = result.hasOneUse() ? dyn_cast<AddOp>(*result.user_begin()) : nullptr;
    if (!add || !switches.empty())
      return false;
    OpOperand &bias = add->getOpOperand(add.getLhs() == result ? 1 : 0);
    if (getDims(bias.get()) != Dims{getDims(result).back()} || !evaluateConstant(bias.get()))
      return false;
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(add);
    bias.set(AddOp::create(b, bias.get(), constant(layer.correction)));
    return true;
  }

  void replace(const Layer &layer) {
    Operation *op = model.copies.lookup(layer.op);
    Value old = op->getResult(0);
    b.setInsertionPoint(op);
    b.setLoc(op->getLoc());
    auto product = dyn_cast_if_present<ProductOpInterface>(op);
    Value result;
    if (auto experts = dyn_cast<IndexedDenseOp>(op))
      result = layer.blocks->createIndexedProduct(b, experts.getLhs(), experts.getIndices(),
                                                  experts.getType().getShape().back(),
                                                  /*prefersIntegers=*/true);
    else
      result = product ? multiply(layer, product) : lookUp(layer, cast<GatherOp>(op));
    if (layer.correction && !correctBias(layer, old))
      result = AddOp::create(b, result, constant(layer.correction));
    if (!switches.empty()) {
      b.setInsertionPointAfter(op);
      result = SelectOp::create(b, switches.at(&layer), result, old);
    }
    old.replaceAllUsesExcept(result, result.getDefiningOp());
    // The result may be the next layer's activation.
    model.copies.map(layer.op->getResult(0), result);
  }

  /// (norm * gain + shift) * factor + offset needs one multiply-add, if nothing else reads it.
  void foldIntoNorm(MulAddOp smoothing) {
    auto add = smoothing.getLhs().getDefiningOp<AddOp>();
    auto mul = add ? add.getLhs().getDefiningOp<MulOp>() : nullptr;
    if (!mul || !add->hasOneUse() || !mul->hasOneUse() ||
        !mul.getLhs().getDefiningOp<LayerNormOp>() || !evaluateConstant(mul.getRhs()) ||
        !evaluateConstant(add.getRhs()))
      return;
    b.setInsertionPoint(smoothing);
    b.setLoc(smoothing.getLoc());
    smoothing->setOperands(
        {mul.getLhs(), MulOp::create(b, mul.getRhs(), smoothing.getRhs()),
         MulAddOp::create(b, add.getRhs(), smoothing.getRhs(), smoothing.getAddend())});
  }

  const QuantConfig &config;
  ModelCopy model;
  ImplicitLocOpBuilder b;
  DenseMap<const Layer *, Value> switches;
  DenseMap<const Activation *, Rounded> rounded;
  SmallVector<MulAddOp> smoothings;
};

} // namespace

OwningOpRef<ModuleOp> quantizer::buildModel(const QuantConfig &config) {
  return Rewriter(config, /*isSwitchable=*/false).run();
}

OwningOpRef<ModuleOp> quantizer::buildSwitchableModel(const QuantConfig &config) {
  return Rewriter(config, /*isSwitchable=*/true).run();
}
