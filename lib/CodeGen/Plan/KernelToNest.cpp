#include "KernelToNest.h"

#include "quantc/Interpreter/Functions.h"
#include "quantc/Interpreter/Rewriting.h"
#include "quantc/Interpreter/Seed.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

Location codegen::getNamedLoc(Operation *op) {
  if (!getNodeName(op->getLoc()).empty())
    return op->getLoc();
  return NameLoc::get(op->getName().getIdentifier(), op->getLoc());
}

/// The points that the kernel visits: those of its results, or of what it reduces.
static Dims getNestShape(KernelOp kernel) {
  Operation *last = kernel.getBody()->getTerminator()->getPrevNode();
  if (auto attention = dyn_cast<LinearAttentionOp>(last)) {
    Dims shape = getDims(attention.getKeys());
    shape.push_back(getDims(attention.getValues()).back());
    return shape;
  }
  bool reduces = last->hasTrait<Reduction>() || isa<TopKOp, FindOp, ValueRangeOp>(last);
  return getDims(reduces ? last->getOperand(0) : last->getResult(0));
}

/// The op by which a profile names the kernel. A range is only a by-product.
static Operation *getRoot(KernelOp kernel) {
  Operation *root = kernel.getBody()->getTerminator()->getPrevNode();
  while (isa<ValueRangeOp>(root) && root->getPrevNode())
    root = root->getPrevNode();
  return root;
}

/// Whether the op merges all axes from its result's last on, and leaves the others.
static bool mergesLastAxes(ReshapeOp op) {
  Dims from = getDims(op.getInput()), to = getDims(op);
  return from.size() > to.size() && std::equal(to.begin(), to.end() - 1, from.begin()) &&
         product(ArrayRef(from).drop_front(to.size() - 1)).getConstant() > 0;
}

/// Whether a copy that makes each row of the table adjacent should cost less than gathering the
/// rows' elements. Where the sizes do not tell, it is at worst one more pass over the table, unless
/// a loop repeats it.
static bool looksUpManyRows(GatherOp op) {
  Dims table = getDims(op.getInput());
  Dim count = product(getDims(op.getIndices()));
  if (op.getAxis() == llvm::size(table) - 1 || plan::isShort(table.back()))
    return false;
  return (count * 4 - table[op.getAxis()]).isKnownNonNegative() ||
         (!count.getConstant() && !op->getParentOfType<LoopOp>() &&
          !op->getParentOfType<RaggedLoopOp>());
}

/// The weights of a depthwise convolution less their zero points, as floats `[taps, channels]`.
/// For floats in groups, each channel of a group counts as a tap. Nothing if it is of another kind.
static std::optional<Tensor> arrangeByTaps(ConvOp op) {
  std::optional<Tensor> weights = evaluateConstant(op.getRhs()), zeroPoints;
  if (!weights || op.getType().getElementType().isInteger(64))
    return std::nullopt;
  int64_t channels = weights->getShape().front(), group = weights->getShape().back();
  if (channels != op.getGroups() * group ||
      (weights->isFloat() ? !llvm::isPowerOf2_64(group) : group != 1))
    return std::nullopt;
  if (op.getRhsZeroPoint()) {
    zeroPoints = evaluateConstant(op.getRhsZeroPoint());
    if (!zeroPoints || !isZero(op.getLhsZeroPoint()))
      return std::nullopt;
  }
  int64_t taps = weights->size() / channels;
  if (weights->isFloat())
    return weights->copyStrided({taps, channels}, {1, taps});
  Tensor result(Float32Type::get(op.getContext()), {taps, channels});
  for (int64_t index : llvm::seq(result.size())) {
    int64_t channel = index % channels;
    int64_t zero = zeroPoints ? zeroPoints->getInt(channel % zeroPoints->size()) : 0;
    result.setFloat(index,
                    static_cast<float>(weights->getInt(channel * taps + index / channels) - zero));
  }
  return result;
}

namespace {

class Converter {
public:
  Converter(ImplicitLocOpBuilder &outer, Placement &placement, KernelOp kernel)
      : outer(outer), placement(placement), kernel(kernel),
        nest(outer.getLoc(), getNestShape(kernel)) {}

  LogicalResult convert() {
    for (Operation &op : kernel.getBody()->without_terminator()) {
      nest.setLoc(getNamedLoc(&op));
      if (failed(convert(&op)))
        return failure();
    }
    for (auto [inner, result] : llvm::zip_equal(kernel.getYielded(), kernel.getResults()))
      if (Value scalar = scalars.lookup(inner))
        nest.store(scalar, placement.placeResult(result));
    nest.finish(outer);
    return success();
  }

private:
  DimAttr attr(const Dim &dim) { return DimAttr::get(nest.getContext(), dim); }
  DimsAttr attr(ArrayRef<Dim> dims) { return DimsAttr::fromDims(nest.getContext(), dims); }
  static Type getScalarType(Value value) {
    return RankedTensorType::get({}, getElementTypeOrSelf(value));
  }

  /// The point's element of an operand, whose axes run along the nest's from `firstAxis` on.
  Value read(Value operand, int64_t firstAxis = 0) {
    if (Value computed = scalars.lookup(operand))
      return computed;
    Access access = placement.locate(operand);
    if (firstAxis + getRank(operand) == nest.getRank() && wouldGather(getDims(operand), access))
      access = placement.locateWithAdjacentRows(operand);
    return nest.load(access.with(access.spread(getDims(operand), nest.getRank(), firstAxis)));
  }

  /// A product, softmax or layer norm has its lanes along the last axis, whatever its operands. It
  /// would gather a transposed one, such as attention's relative bias, which is slower than a copy.
  bool wouldGather(ArrayRef<Dim> dims, const Access &access) {
    return !dims.empty() && !plan::isShort(dims.back()) && !plan::isShort(access.strides.back()) &&
           llvm::any_of(*kernel.getBody(), llvm::IsaPred<ProductOpInterface, IndexedDenseOp,
                                                         BlockDenseOp, SoftmaxOp, LayerNormOp>);
  }

  /// The result of the kernel that the op's own becomes. Nothing can follow such an op.
  Value getResult(Operation *op) {
    return kernel.getResult(op->getResult(0).use_begin()->getOperandNumber());
  }
  Value viewResult(Operation *op) { return nest.view(placement.placeResult(getResult(op))); }

  LogicalResult convert(Operation *op) {
    if (auto rounding = dyn_cast<RoundRowsOp>(op))
      return convertRounding(rounding);
    if (auto attention = dyn_cast<LinearAttentionOp>(op))
      return convertLinearAttention(attention);
    if (op->hasTrait<Reduction>() || isa<RunningSumOp, TopKOp, FindOp, ValueRangeOp>(op)) {
      if (!op->hasOneUse() || !isa<YieldOp>(*op->user_begin()))
        return op->emitOpError("must give a result of its kernel, and nothing else");
      convertStoringOp(op);
      return success();
    }
    Value scalar =
        TypeSwitch<Operation *, Value>(op)
            .Case<GatherOp, MapBytesOp, ConvOp, DenseOp, BatchMatmulOp, IndexedDenseOp,
                  BlockDenseOp, IotaOp, SeedOp, SizesOp, SuppressOp>(
                [&](auto known) { return convertOp(known); })
            .Case([&](SoftmaxOp softmax) {
              return plan::SoftmaxOp::create(nest, read(softmax.getInput()), /*rows=*/nullptr);
            })
            .Case([&](LayerNormOp norm) {
              return plan::LayerNormOp::create(nest, read(norm.getInput()), norm.getEpsilon());
            })
            .Default([&](Operation *) {
              return op->hasTrait<Pointwise>() ? convertPointwise(op) : Value();
            });
    if (!scalar)
      return op->emitOpError("has no kernel");
    scalars[op->getResult(0)] = scalar;
    return success();
  }

  /// These ops do not have a result at each point, so they store it themselves.
  void convertStoringOp(Operation *op) {
    Value input = read(op->getOperand(0));
    if (isa<ValueRangeOp>(op))
      plan::WidenRangeOp::create(nest, input, nest.viewStart(placeRange(getResult(op))));
    else if (isa<TopKOp>(op))
      plan::TopKOp::create(nest, input, attr(getDims(op->getResult(0)).back()), viewResult(op));
    else if (isa<FindOp>(op))
      plan::FindOp::create(nest, input, attr(getDims(op->getResult(0)).back()), viewResult(op));
    else if (isa<RunningSumOp>(op))
      plan::RunningSumOp::create(nest, input, getAxis(op), viewResult(op));
    else
      plan::ReduceOp::create(nest, getCombiner(op), input, getAxis(op), viewResult(op));
  }

  LogicalResult convertRounding(RoundRowsOp op) {
    if (op->getPrevNode() || !llvm::equal(op.getResults(), kernel.getYielded()))
      return op.emitOpError("must be a kernel of its own");
    int64_t rowAxes = nest.getRank() - 1;
    Access input = {};
    Dims terms;
    Layout layout;
    // The windows of a convolution are read where they lie, if their pieces are contiguous.
    if (auto merge = op.getInput().getDefiningOp<ReshapeOp>(); merge && mergesLastAxes(merge)) {
      input = placement.locate(merge.getInput());
      terms = Dims(ArrayRef<Dim>(getDims(merge.getInput())).drop_front(rowAxes));
      layout = {0, Dims(ArrayRef(input.strides).drop_front(rowAxes))};
      collapseAxes(terms, layout);
    }
    if (terms.empty() || layout.strides.back() != 1 || plan::isShort(terms.back())) {
      input = placement.locateWithAdjacentRows(op.getInput());
      terms = layout.strides = {1};
    }
    input.strides.truncate(rowAxes);
    input.strides.push_back(1);
    Value rows = nest.view(input), codes = nest.view(placement.placeResult(kernel.getResult(0)));
    Access scales = placement.placeResult(kernel.getResult(1));
    scales.strides.back() = 0;
    plan::RoundRowsOp::create(
        nest, rows, codes, nest.view(scales), attr(ArrayRef(terms).drop_back()),
        attr(ArrayRef(layout.strides).drop_back()), op.getMaxL1(), op.getMaxL2(), op.getMaxPeak());
    return success();
  }

  /// The nest ends in the tokens and the two axes of the state. Each tensor lacks one of these.
  LogicalResult convertLinearAttention(LinearAttentionOp op) {
    if (op->getPrevNode() || !llvm::equal(op.getResults(), kernel.getYielded()))
      return op.emitOpError("must be a kernel of its own");
    enum Axis : int8_t { Tokens = -2, Rows = -1, Columns = 0 };
    auto without = [&](Axis axis, Access access) {
      access.strides.insert(access.strides.end() + axis, 0);
      return nest.view(access);
    };
    auto viewResult = [&](Axis axis, unsigned result) {
      return without(axis, placement.placeResult(kernel.getResult(result)));
    };
    Value rates;
    if (op.getRates()) {
      Access perToken = placement.locate(op.getRates());
      perToken.strides.back() = 0;
      rates = without(Columns, perToken);
    }
    std::array views = {without(Columns, placement.locate(op.getQueries())),
                        without(Columns, placement.locate(op.getKeys())),
                        without(Rows, placement.locate(op.getValues())),
                        without(Columns, placement.locate(op.getDecays())),
                        without(Tokens, placement.locate(op.getState())),
                        viewResult(Rows, 0),
                        viewResult(Tokens, 1)};
    plan::LinearAttentionOp::create(nest, views[0], views[1], views[2], views[3], views[4],
                                    views[5], views[6], rates);
    return success();
  }

  Access placeRange(Value result) {
    Type f32 = nest.getF32Type();
    Access range = allocate(outer, f32, Dim(2));
    copy(outer, Dim(2), placeInWeights(outer, Tensor(f32, {2}).toAttr()), range);
    placement.set(result, range);
    return range;
  }

  /// If the op dequantizes what the kernel has just rounded, with the same zero point, this is the
  /// one that the rounding used. The emitter then sees that the two cancel.
  Value findSharedZeroPoint(Operation *op) {
    auto dequantize = dyn_cast<DequantizeOp>(op);
    Operation *source = dequantize ? dequantize.getInput().getDefiningOp() : nullptr;
    if (!isa_and_present<QuantizeOp, RequantizeOp>(source) ||
        getRank(dequantize.getZeroPoint()) != 0 ||
        !areIdentical(dequantize.getZeroPoint(), source->getOperand(2)))
      return {};
    return scalars.lookup(dequantize.getInput()).getDefiningOp()->getOperand(2);
  }

  /// A maximum or minimum of floats takes six instructions on x86 to heed NaN and the sign of zero,
  /// but one or two with a constant. Whole bounds, as of a ReLU, are the same in many layers, so
  /// those still share their kernel.
  static bool isWholeBound(OpOperand &use) {
    Value bound = use.get();
    return isa<MinOp, MaxOp>(use.getOwner()) && getElementTypeOrSelf(bound).isF32() &&
           getRank(bound) == 0 && bound.getDefiningOp<ConstantOp>() &&
           isConstantWhere(bound, [](double value) { return value == std::floor(value); });
  }

  /// A kernel that knows its scale to be 1 does not multiply.
  static bool isUnitScale(OpOperand &use) {
    return isa<QuantizeOp, DequantizeOp>(use.getOwner()) && use.getOperandNumber() == 1 &&
           getRank(use.get()) == 0 && evaluateScalar(use.get()) == 1;
  }

  Value convertPointwise(Operation *op) {
    Value zeroPoint = findSharedZeroPoint(op);
    auto operands = llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &use) -> Value {
      if (isWholeBound(use) || isUnitScale(use))
        return createScalar(nest, nest.getLoc(), nest.getF32Type(), *evaluateScalar(use.get()));
      return zeroPoint && use.getOperandNumber() == 2 ? zeroPoint
                                                      : read(use.get(), getFirstResultAxis(use));
    });
    if (isa<BiasAddOp>(op))
      return AddOp::create(nest, operands[0], operands[1]);
    Operation *scalar = nest.clone(*op);
    scalar->setOperands(operands);
    scalar->getResult(0).setType(getScalarType(op->getResult(0)));
    if (auto along = dyn_cast<AxisOpInterface>(scalar))
      along.setOptionalAxis(std::nullopt);
    return scalar->getResult(0);
  }

  Value getPosition() {
    return plan::PositionOp::create(nest, RankedTensorType::get({}, nest.getI64Type()));
  }

  Value convertOp(IotaOp op) {
    return CastOp::create(nest, getPosition(), op.getType().getElementType());
  }

  Value convertOp(SeedOp op) {
    return selectSize(op, {Dim::symbol(kSeedSymbol), Dim::symbol(kStreamSymbol)});
  }

  Value convertOp(SizesOp op) { return selectSize(op, op.getValues().toDims()); }

  /// The one of `values` that is at the current position.
  Value selectSize(Value list, const Dims &values) {
    auto create = [&](Type type, const Dim &size) -> Value {
      return SizesOp::create(nest, type, attr(ArrayRef(size)));
    };
    Value result = create(getScalarType(list), values.empty() ? 0 : values.front());
    for (int64_t index = 1; index < llvm::size(values); ++index) {
      Value position = getPosition();
      Value isHere =
          CompareOp::create(nest, Predicate::Equal, position, create(position.getType(), index));
      result = SelectOp::create(nest, isHere, create(result.getType(), values[index]), result);
    }
    return result;
  }

  Value convertOp(GatherOp op) {
    int64_t axis = op.getAxis();
    Value index = read(op.getIndices(), axis);
    Access table = placement.locate(op.getInput());
    if (table.getPlace() != plan::Place::Weights && looksUpManyRows(op))
      table = placement.locateWithAdjacentRows(op.getInput());
    Dim stride = table.strides[axis];
    table.strides.insert(table.strides.erase(table.strides.begin() + axis),
                         getRank(op.getIndices()), 0);
    Value found =
        plan::LookUpOp::create(nest, nest.view(table), index, attr(getDims(op.getInput())[axis]),
                               attr(stride), nest.getStringAttr(describeBadIndex(op)));
    return isHalf(table.element) ? CastOp::create(nest, found, op.getType().getElementType())
                                 : found;
  }

  Value convertOp(SuppressOp op) {
    auto operands = llvm::map_to_vector(op.getOperands(), [&](Value each) { return read(each); });
    return plan::SuppressOp::create(nest, getScalarType(op), operands[0], operands[1], operands[2],
                                    operands[3], operands[4], op.getLimit());
  }

  /// The table goes to the weights, so that layers with different tables can share their kernel.
  Value convertOp(MapBytesOp op) {
    Tensor table(op.getType().getElementType(), {llvm::size(op.getTable())});
    llvm::copy(op.getTable(), table.getMutableBytes().begin());
    Value input = read(op.getInput());
    return plan::MapBytesOp::create(nest, nest.viewStart(placeInWeights(outer, table.toAttr())),
                                    input);
  }

  /// Where a picture's channels can be read in whole vectors.
  Access locateForVectors(Value picture) {
    Access input = placement.locate(picture);
    bool fits = input.strides.back() == 1 &&
                (input.allowsOverread() || getDims(picture).back().divideExactly(kLanes));
    return fits ? input : placement.copyToArena(picture);
  }

  Value convertWinograd(ConvOp op) {
    Access input = locateForVectors(op.getLhs()), weights = placement.locate(op.getRhs());
    DimsAttr window = attr(ArrayRef<Dim>(getDims(op.getRhs())).drop_front());
    DimsAttr strides = attr(ArrayRef(input.strides).drop_front());
    input.strides.back() = 0;
    weights.strides = {0, 0, 0, op.getDepth()};
    Value left = nest.view(input), right = nest.view(weights);
    auto product = plan::ProductOp::create(nest, getScalarType(op), left, right,
                                           /*lhsZeroPoint=*/nullptr,
                                           /*blockParameters=*/ValueRange(), window, strides,
                                           attr(Dim(1)), /*packed=*/nullptr, /*schedule=*/nullptr);
    product.setWinograd(true);
    product.setInt16(op.getInt16().has_value());
    return product;
  }

  /// qc-lower-convolutions leaves only those that Winograd's kernel or the depthwise one takes.
  Value convertOp(ConvOp op) {
    if (op.getWinograd())
      return op.getRhs().getDefiningOp<ConstantOp>() ? convertWinograd(op) : Value();
    std::optional<Tensor> weights = arrangeByTaps(op);
    if (!weights)
      return {};
    Access input = locateForVectors(op.getLhs());
    Dims window, strides;
    for (auto [stride, each] : llvm::zip(llvm::drop_begin(input.strides), op.getWindows())) {
      window.push_back(each.size);
      strides.push_back(stride * each.dilation);
      stride = stride * each.step;
    }
    Access factors = placeInWeights(outer, weights->toAttr("taps"));
    factors.strides.assign(nest.getRank(), 0);
    factors.strides.back() = 1;
    Value values = nest.view(input);
    return plan::DepthwiseOp::create(nest, getScalarType(op), values, nest.view(factors),
                                     attr(window), attr(strides),
                                     op.getRhs().getType().getShape().back(), /*schedule=*/nullptr);
  }

  /// Points at the start of a tensor that lies in row-major order.
  Value viewWhole(Value weights) {
    return nest.viewStart(weights.getDefiningOp<ConstantOp>() ? placement.locate(weights)
                                                              : placement.copyToArena(weights));
  }

  Value convertOp(BlockDenseOp op) {
    Value zeroPoints = op.getZeroPoints();
    bool isShared = getRank(zeroPoints) == 0;
    std::optional<double> zero = isShared ? evaluateScalar(zeroPoints) : std::nullopt;
    bool isUnsigned = !op.getTable() && zero == 0 && op.getBits() < 8;
    bool hasZeroPoints = !op.getTable() && !isUnsigned && zero != 1 << (op.getBits() - 1);
    Access lhs = placement.locate(op.getLhs());
    Dim termStride = std::exchange(lhs.strides.back(), 0);
    Value rows = nest.view(lhs), codes = viewWhole(op.getCodes());
    SmallVector<Value> parameters = {viewWhole(op.getScales())};
    for (Value each : {op.getSubScales(), op.getOffsets(), op.getSubOffsets()})
      if (each)
        parameters.push_back(viewWhole(each));
    if (hasZeroPoints)
      parameters.push_back(viewWhole(zeroPoints));
    auto format = plan::PackedAttr::get(op.getContext(), op.getBits(), op.getBlockSize(),
                                        op.getSuperBlockSize().value_or(0), op.getWithOffsets(),
                                        op.getTableAttr(), op.getInteger(), isUnsigned,
                                        isShared && hasZeroPoints);
    auto product =
        plan::ProductOp::create(nest, getScalarType(op), rows, codes, /*lhsZeroPoint=*/nullptr,
                                parameters, attr(ArrayRef(getDims(op.getLhs()).back())),
                                attr(ArrayRef(termStride)), /*rhsStride=*/nullptr, format,
                                /*schedule=*/nullptr);
    return op.getIndexed() ? addIndices(product, op.getIndices(), op.getMatrices()) : product;
  }

  /// Has each row of the product meet the matrix that its index names.
  Value addIndices(plan::ProductOp product, Value indices, int64_t matrices) {
    Access access = placement.locate(indices);
    access.strides.push_back(0);
    OpBuilder::InsertionGuard guard(nest);
    nest.setInsertionPoint(product);
    product.getIndicesMutable().assign(nest.view(access));
    product.setMatrices(matrices);
    return product;
  }

  Value convertOp(IndexedDenseOp op) {
    Access lhs = placement.locate(op.getLhs()), rhs = placement.locate(op.getRhs());
    Dims stack = getDims(op.getRhs());
    if (rhs.strides[0] != stack[1] * stack[2])
      rhs = placement.copyToArena(op.getRhs());
    Dim termStride = std::exchange(lhs.strides.back(), 0), rhsStride = rhs.strides.pop_back_val();
    rhs.strides.erase(rhs.strides.begin());
    rhs.strides.insert(rhs.strides.begin(), nest.getRank() - 1, 0);
    Value left = nest.view(lhs), right = nest.view(rhs);
    auto product = plan::ProductOp::create(
        nest, getScalarType(op), left, right, /*lhsZeroPoint=*/nullptr,
        /*blockParameters=*/ValueRange(), attr(ArrayRef(stack[2])), attr(ArrayRef(termStride)),
        attr(rhsStride), /*packed=*/nullptr, /*schedule=*/nullptr);
    return addIndices(product, op.getIndices(), op.getRhs().getType().getDimSize(0));
  }

  Value convertOp(ProductOpInterface op) {
    int64_t rowAxes = nest.getRank() - 1;
    Value zeroPoint;
    if (Value start = op.getLhsZeroPoint()) {
      if (getRank(start) != 0 || !isZero(op.getRhsZeroPoint()))
        return {};
      zeroPoint = nest.viewStart(placement.locate(start));
    }

    Access rhs = placement.locate(op.getRhs());
    Dim rhsStride = rhs.strides[op.getRhsDepthAxis()];
    Dim columnStride = rhs.strides[op.getRhsColumnAxis()];
    rhs.strides.pop_back_n(2);
    rhs.strides.resize(rowAxes, 0);
    rhs.strides.push_back(columnStride);

    // The windows of a convolution cannot be flattened without a copy, and may not need one.
    auto merge = op.getLhs().getDefiningOp<ReshapeOp>();
    Value rows = merge && mergesLastAxes(merge) ? merge.getInput() : op.getLhs();
    Access lhs = placement.locate(rows);
    DimsAttr lhsStrides = attr(ArrayRef(lhs.strides).drop_front(rowAxes));
    lhs.strides.truncate(rowAxes);
    lhs.strides.push_back(0);

    Value left = nest.view(lhs), right = nest.view(rhs);
    return plan::ProductOp::create(
        nest, getScalarType(op.getResult()), left, right, zeroPoint,
        /*blockParameters=*/ValueRange(), attr(ArrayRef<Dim>(getDims(rows)).drop_front(rowAxes)),
        lhsStrides, attr(rhsStride), /*packed=*/nullptr, /*schedule=*/nullptr);
  }

  ImplicitLocOpBuilder &outer;
  Placement &placement;
  KernelOp kernel;
  NestBuilder nest;
  /// The point's element of each value of the kernel.
  DenseMap<Value, Value> scalars;
};

} // namespace

LogicalResult codegen::buildNest(ImplicitLocOpBuilder &builder, Placement &placement,
                                 KernelOp kernel) {
  builder.setLoc(getNamedLoc(getRoot(kernel)));
  return Converter(builder, placement, kernel).convert();
}
