#include "quantc/Builder/Composer.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace mlir::qc;

/// Constraints are passed over, since unification may erase them.
static Operation *findLastOp(Block &block) {
  for (Operation &op : llvm::reverse(block))
    if (!BroadcastConstraints::isConstraint(&op))
      return &op;
  return nullptr;
}

Composer::Composer(ModelBuilder &builder, Location loc)
    : builder(builder), loc(loc), block(builder.getInsertionBlock()),
      lastEarlierOp(findLastOp(*block)) {}

InFlightDiagnostic Composer::emitError() {
  InFlightDiagnostic error = mlir::emitError(loc);
  if (std::exchange(hasFailed, true))
    error.abandon();
  return error;
}

bool Composer::check(bool condition, const Twine &message) {
  if (!condition)
    emitError() << message;
  return condition;
}

bool Composer::checkRank(Value value, int64_t least, int64_t most, const Twine &what) {
  std::string range = std::to_string(least);
  if (most != least)
    range += most >= kMaxRank ? " or more" : " to " + std::to_string(most);
  return check(getRank(value) >= least && getRank(value) <= most,
               "expected " + what + " of rank " + range + ", got " + formatDims(getDims(value)));
}

FailureOr<int64_t> Composer::normalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    return emitError() << "axis " << axis << " does not exist at rank " << rank;
  return axis < 0 ? axis + rank : axis;
}

FailureOr<SmallVector<int64_t>> Composer::normalizeAxes(ArrayRef<int64_t> axes, int64_t rank) {
  SmallVector<int64_t> result;
  for (int64_t axis : axes) {
    FailureOr<int64_t> normal = normalizeAxis(axis, rank);
    if (failed(normal))
      return failure();
    if (llvm::is_contained(result, *normal))
      return emitError() << "axis " << *normal << " is listed twice";
    result.push_back(*normal);
  }
  return result;
}

FailureOr<SmallVector<int64_t>> Composer::toConstants(ArrayRef<Dim> sizes, const Twine &what) {
  SmallVector<int64_t> constants;
  for (const Dim &size : sizes) {
    std::optional<int64_t> constant = size.getConstant();
    if (!constant)
      return emitError() << "expected constants for " << what << ", got " << formatDims(sizes)
                         << "; --dim can fix a size";
    constants.push_back(*constant);
  }
  return constants;
}

Value Composer::sizeList(ArrayRef<Dim> sizes) {
  return create<SizesOp>(RankedTensorType::get({llvm::size(sizes)}, getI64Type()),
                         DimsAttr::fromDims(loc.getContext(), sizes));
}

Value Composer::sizeScalar(const Dim &size) {
  return create<SizesOp>(RankedTensorType::get({}, getI64Type()),
                         DimsAttr::fromDims(loc.getContext(), size));
}

Value Composer::iota(const Dim &count) {
  return create<IotaOp>(getTensorType(count, getI64Type()));
}

Value Composer::cast(Value value, Type element) {
  return getElementTypeOrSelf(value) == element ? value : create<CastOp>(value, element);
}

void Composer::requireEqual(const Dim &lhs, const Dim &rhs) {
  if (lhs != rhs)
    equalities.emplace_back(lhs, rhs);
}

void Composer::requireBroadcast(ArrayRef<Dim> from, ArrayRef<Dim> to) {
  for (auto [size, other] : llvm::zip(llvm::reverse(from), llvm::reverse(to)))
    if (size != 1 && !builder.allowBroadcast(size, other))
      requireEqual(size, other);
}

Dims Composer::join(ArrayRef<Dim> lhs, ArrayRef<Dim> rhs) {
  Dims joined = broadcastDims(lhs, rhs);
  for (auto [size, left, right] :
       llvm::zip(llvm::reverse(joined), llvm::reverse(lhs), llvm::reverse(rhs))) {
    std::optional<Dim> wide = builder.join(left, right);
    if (!wide)
      wide = builder.joinLate(
          left, right, [&](const Dim &formula) { return bindSize(sizeScalar(formula), "joined"); });
    size = wide.value_or(size);
  }
  requireBroadcast(lhs, joined);
  requireBroadcast(rhs, joined);
  return joined;
}

Value Composer::broadcastOpenSizes(Value value, ArrayRef<Dim> dims) {
  Dims from = getDims(value), to = from;
  requireBroadcast(from, dims);
  for (auto [size, wide] : llvm::zip(llvm::reverse(to), llvm::reverse(dims)))
    if (builder.allowBroadcast(size, wide))
      size = wide;
  return from == to ? value : create<BroadcastOp>(value, to);
}

void Composer::joinOperands(Operation *op) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(op);
  Dims dims;
  for (Value operand : op->getOperands())
    dims = join(dims, getDims(operand));
  for (OpOperand &operand : op->getOpOperands())
    operand.set(broadcastOpenSizes(operand.get(), dims));
  Value result = op->getResult(0);
  result.setType(getTensorType(dims, getElementTypeOrSelf(result)));
}

void Composer::require(const Dim &margin, const std::string &message) {
  if (margin.isKnownNegative())
    emitError() << message;
  else if (!margin.isKnownNonNegative())
    RequireOp::create(builder, loc, DimAttr::get(loc.getContext(), margin), message);
}

void Composer::requireMargins() {
  for (const Dim &margin : builder.sizes.takeMargins())
    require(builder.update(margin),
            "the sizes are out of the range in which the model's arithmetic on them is exact");
}

SmallVector<Operation *> Composer::getNewOps() {
  SmallVector<Operation *> ops;
  auto first = lastEarlierOp ? std::next(lastEarlierOp->getIterator()) : block->begin();
  for (Operation &op : llvm::make_range(first, block->end()))
    if (!BroadcastConstraints::isConstraint(&op))
      ops.push_back(&op);
  return ops;
}

LogicalResult Composer::finish() {
  if (hasFailed)
    return failure();
  requireMargins();
  if (hasFailed)
    return failure();
  while (!equalities.empty()) {
    auto [lhs, rhs] = equalities.front();
    equalities.erase(equalities.begin());
    if (failed(builder.isLocal(lhs, rhs) ? unifyLocally(lhs, rhs) : builder.unify(loc, lhs, rhs)))
      return failure();
  }

  for (Operation *op : getNewOps())
    if (failed(verify(op)) || (!isa<GetAttrOp, SetAttrOp>(op) && failed(verifyExecutable(op))))
      return failure();
  return success();
}

LogicalResult
qc::reportUnsupported(Location loc,
                      const std::map<std::string, SmallVector<std::string>> &nodesByOperator) {
  constexpr size_t kMaxListed = 5;
  for (const auto &[name, nodes] : nodesByOperator) {
    InFlightDiagnostic error = emitError(loc);
    error << "operator " << name << " is not supported; used by "
          << llvm::join(ArrayRef(nodes).take_front(kMaxListed), ", ");
    if (nodes.size() > kMaxListed)
      error << " and " << nodes.size() - kMaxListed << " more";
  }
  return success(nodesByOperator.empty());
}
