#include "NestEmitter.h"

#include "NearbyLookUps.h"
#include "Pointwise.h"
#include "quantc/Emitter/Shuffles.h"
#include "quantc/Target/ByteTable.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

/// A longer body is a sum of many taps. Their loads overlap as it is, so wider vectors do not pay.
static constexpr int64_t kMaxWideComputations = 64;
/// Lanes up to this far apart are picked from whole vectors, which is faster than a gather.
static constexpr int64_t kMaxShuffledStride = 8;

/// On AArch64, kLanes for both ends of a range would take a quarter of the registers.
static VectorType getRangeType(const Target &target, Type element) {
  bool isAArch64 = target.machine.architecture == Architecture::AArch64;
  return VectorType::get(isAArch64 ? target.floatMultiplier->geometry.lanes : kLanes, element);
}

NestEmitter::NestEmitter(FunctionLibrary &library, const Target &target, plan::NestOp nest,
                         ValueRange buffers)
    : KernelEmitter(library, nest.getLoc(), nest.getKindName(), buffers), target(target),
      nest(nest), shape(nest.getDims()), widest(nest.countComputations() > kMaxWideComputations
                                                    ? kLanes
                                                    : 4 * target.floatMultiplier->geometry.lanes) {
  for (plan::WidenRangeOp op : nest.getOps<plan::WidenRangeOp>())
    for (Value &end : ranges[op])
      end = makeVariable(getRangeType(target, getF32Type()));
}

FailureOr<EmittedKernel> NestEmitter::finishNest() {
  for (plan::WidenRangeOp op : nest.getOps<plan::WidenRangeOp>())
    publishRange(op);
  EmittedKernel kernel = finishKernel();
  if (unknownOp)
    return unknownOp->emitOpError("cannot be computed on vectors");
  return kernel;
}

bool NestEmitter::canSpreadRows() {
  return shape.size() > 1 && !plan::isShort(shape[shape.size() - 2]) &&
         !isa<plan::ChainOp>(nest->getParentOp());
}

void NestEmitter::forEachVectorOfRows(int64_t taskRows, function_ref<void(const Points &)> body) {
  size_t rowAxis = shape.size() - 2;
  const Dim &rows = shape[rowAxis];
  Dims grid(ArrayRef(shape).drop_back());
  grid.back() = Dim::ceilDiv(rows, taskRows);
  forEachTask(grid, [&](SmallVector<Index> point) {
    Index begin = point.back() * taskRows;
    point.push_back(size(0));
    forEachVector({begin, (begin + taskRows).min(rows), rows}, [&](const Index &row, Value mask) {
      point[rowAxis] = row;
      body({point, rowAxis, mask});
    });
  });
}

Value NestEmitter::getAddress(const Access &access, ArrayRef<Index> coordinates) {
  Index offset = size(access.offset);
  for (auto [coordinate, stride] : llvm::zip(coordinates, access.strides))
    if (stride != 0)
      offset = offset + coordinate * stride;
  return advance(getBuffer(access.buffer), access.element, offset);
}

Value NestEmitter::laneOffsets(const Dim &stride) {
  Value numbers = laneNumbers(getI64Type());
  return make<arith::MulIOp>(numbers, splat(size(stride)));
}

Value NestEmitter::gatherLanes(const Access &access, Value address, Value offsets, Value mask) {
  // No processor gathers anything narrower than 32 bits.
  Type stored = getMemoryType(access.element);
  bool widens = getByteWidth(stored) < 4 && access.allowsOverread();
  Type loaded = widens ? getI32Type() : stored, type = getVectorType(loaded);
  Value pointers = advance(address, stored, offsets), zero = constant(type, 0);
  Value lanes = make<LLVM::masked_gather>(
      type, pointers, mask ? mask : firstLanes(size(getLanes())), zero, /*alignment=*/1U);
  return emitCast(*this, lanes, loaded, stored);
}

Value NestEmitter::readSpacedLanes(const Access &access, Value address, int64_t stride) {
  int64_t reach = (getLanes() - 1) * std::abs(stride), first = stride < 0 ? reach : 0;
  // Whole vectors end in the gap after the last lane, which a caller's buffer may lack.
  int64_t length = reach + (access.allowsOverread() ? std::abs(stride) : 1);
  Value all = load(VectorType::get(length, getMemoryType(access.element)),
                   advance(address, access.element, size(-first)));
  return takeLanes(*this, all, first, getLanes(), stride);
}

Value NestEmitter::readLanes(const Access &access, Value address, const Dim &stride, Value mask) {
  if (int64_t step = stride.getConstant().value_or(1);
      !mask && step != 1 && std::abs(step) <= kMaxShuffledStride && step != 0)
    return readSpacedLanes(access, address, step);
  if (stride != 1)
    return gatherLanes(access, address, laneOffsets(stride), mask);
  Type type = getVectorType(getMemoryType(access.element));
  // Only AVX-512 has a masked load for each type. Elsewhere LLVM would test and load lane by lane.
  if (mask && !(target.machine.features & QC_FEATURE_AVX512) && access.allowsOverread() &&
      getLanes() * getByteWidth(access.element) <= QC_OVERREAD)
    return select(mask, load(type, address), constant(type, 0));
  return load(type, address, mask);
}

Value NestEmitter::read(const Access &access, const Points &points) {
  Type stored = getMemoryType(access.element);
  const Dim &stride = access.strides[points.laneAxis];
  auto readOne = [&] { return load(stored, getAddress(access, points.first)); };
  Value lanes;
  if (stride != 0)
    lanes = readLanes(access, getAddress(access, points.first), stride, points.mask);
  else if (llvm::all_equal(access.strides) && access.offset == 0 && access.allowsOverread())
    // LLVM cannot tell that no store changes the value, and would load it for each vector.
    lanes = splat(atEntry(readOne));
  else
    lanes = splat(readOne());
  return emitCast(*this, lanes, stored, access.element);
}

Value NestEmitter::toStoredForm(const Access &access, Value vector) {
  if (!isReal(access.element) || access.getPlace() != plan::Place::Output)
    return emitCast(*this, vector, access.element, getMemoryType(access.element));
  // Processors differ in the bits of a NaN, and LLVM may swap one float NaN for another.
  Value isNan = make<arith::CmpFOp>(arith::CmpFPredicate::UNO, vector, vector);
  Value bits = VectorArithmetic{*this, access.element}.toBits(vector);
  int64_t nanBits = access.element.isF64() ? 0x7ff8000000000000 : 0x7fc00000;
  return select(isNan, constant(bits.getType(), static_cast<double>(nanBits)), bits);
}

void NestEmitter::writeOne(const Access &access, ArrayRef<Index> coordinates, Value scalar) {
  Value first = make<vector::ExtractOp>(toStoredForm(access, splat(scalar)), 0);
  store(first, getAddress(access, coordinates));
}

/// Without a masked store, 13 lanes are stored as 8, 4 and 1.
void NestEmitter::storeTail(Value vector, Value address, Value mask) {
  Type element = getElementTypeOrSelf(vector);
  uint32_t features = target.machine.features;
  Value lanes = findLaneCount(mask);
  if (!lanes || (features & QC_FEATURE_AVX512) ||
      ((features & QC_FEATURE_AVX2) && getByteWidth(element) >= 4))
    return store(vector, address, mask);
  Value copy = allocate(element, kLanes);
  store(vector, copy);
  for (int64_t piece = kLanes / 2; piece > 0; piece /= 2) {
    Index bit(*this, make<arith::AndIOp>(lanes, size(piece)));
    when(bit.isEqual(piece), [&] {
      Value start = make<arith::AndIOp>(lanes, size(-2 * piece));
      store(load(VectorType::get(piece, element), advance(copy, element, start)),
            advance(address, element, start));
    });
  }
}

void NestEmitter::write(const Access &access, const Points &points, Value vector) {
  vector = toStoredForm(access, vector);
  Value address = getAddress(access, points.first);
  const Dim &stride = access.strides[points.laneAxis];
  // Only an axis of one element is stored with stride 0.
  if (stride == 0 || stride == 1)
    return points.mask ? storeTail(vector, address, points.mask) : store(vector, address);
  Value pointers = advance(address, access.element, laneOffsets(stride));
  LLVM::masked_scatter::create(*this, vector, pointers,
                               points.mask ? points.mask : firstLanes(size(getLanes())),
                               /*alignment=*/1U);
}

/// Takes a scalar or a vector of i64. Returns the index counted from the start, or zero if it is
/// out of range, and whether it is in range.
std::pair<Value, Value> NestEmitter::resolveIndex(Value index, Value rows) {
  Value zero = constant(index.getType(), 0);
  Value isNegative = make<arith::CmpIOp>(arith::CmpIPredicate::slt, index, zero);
  index = select(isNegative, make<arith::AddIOp>(index, rows), index);
  Value isValid = make<arith::CmpIOp>(arith::CmpIPredicate::ult, index, rows);
  return {select(isValid, index, zero), isValid};
}

std::pair<Index, Value> NestEmitter::checkIndex(Value indices, const Dim &rows) {
  Value wide = emitCast(*this, indices, getElementTypeOrSelf(indices), getI64Type());
  auto [index, isValid] = resolveIndex(make<vector::ExtractOp>(wide, 0), size(rows));
  failIf(make<arith::XOrIOp>(isValid, constant(getI1Type(), 1)));
  return {{*this, index}, isValid};
}

Value NestEmitter::lookUp(plan::LookUpOp op, Value indices, const Points &points) {
  Access table = Access::of(op.getTable());
  Dim rows = op.getRows().getValue(), rowStride = op.getStride().getValue();
  const Dim &stride = table.strides[points.laneAxis];
  Value address = getAddress(table, points.first), lanes;
  Value active = points.mask ? points.mask : firstLanes(size(getLanes()));
  auto source = op.getIndex().getDefiningOp<plan::LoadOp>();
  if (source && Access::of(source.getView()).strides[points.laneAxis] == 0) {
    // All lanes have one index. For a bad index they read row zero, and if the table may be empty
    // that load is masked.
    auto [row, isValid] = checkIndex(indices, rows);
    Value mask =
        (rows - 1).isKnownNonNegative() ? points.mask : make<arith::AndIOp>(active, splat(isValid));
    lanes = readLanes(table, advance(address, table.element, row * rowStride), stride, mask);
  } else {
    Value wide = emitCast(*this, indices, getElementTypeOrSelf(indices), getI64Type());
    auto gather = [&] {
      auto [positions, areValid] = resolveIndex(wide, splat(size(rows)));
      Value usable = make<arith::AndIOp>(areValid, active);
      failIf(make<vector::ReductionOp>(vector::CombiningKind::OR,
                                       make<arith::XOrIOp>(usable, active)));
      Value offsets = make<arith::MulIOp>(positions, splat(size(rowStride)));
      return gatherLanes(table, address, make<arith::AddIOp>(offsets, laneOffsets(stride)), usable);
    };
    lanes = rowStride == 1 && stride == 0 && !points.mask
                ? lookUpNearby(*this, getMemoryType(table.element), address, rows, wide, gather)
                : gather();
  }
  return emitCast(*this, lanes, getMemoryType(table.element), table.element);
}

Value NestEmitter::compute(Operation *op, const Points &points, Known &known) {
  if (auto loaded = dyn_cast<plan::LoadOp>(op))
    return read(Access::of(loaded.getView()), points);
  if (auto table = dyn_cast<plan::LookUpOp>(op))
    return lookUp(table, evaluate(table.getIndex(), points, known), points);
  if (auto table = dyn_cast<plan::MapBytesOp>(op))
    return lookUpBytes(*this, target.machine, getAddress(Access::of(table.getTable()), {}),
                       evaluate(table.getInput(), points, known));
  if (auto scalar = dyn_cast<ConstantOp>(op); scalar && getRank(scalar) == 0)
    if (Type element = getElementTypeOrSelf(scalar.getType());
        element.isF32() || element.isInteger(8))
      return constant(getVectorType(element), Tensor::fromAttr(scalar.getValue()).getNumber(0));
  if (auto check = dyn_cast<plan::CheckZeroOp>(op)) {
    Value sums = evaluate(check.getInput(), points, known);
    Value bits = VectorArithmetic{*this}.toBits(sums);
    failIf(make<vector::ReductionOp>(
        vector::CombiningKind::OR,
        make<arith::CmpIOp>(arith::CmpIPredicate::eq, bits, constant(bits.getType(), INT32_MIN))));
    return sums;
  }
  if (isa<plan::PositionOp>(op)) {
    Value first = splat(points.first.back());
    bool isAlongLanes = points.laneAxis == shape.size() - 1;
    return isAlongLanes ? make<arith::AddIOp>(first, laneNumbers(getI64Type())) : first;
  }
  if (!op->hasTrait<Pointwise>())
    return {};
  auto evaluateOperands = [&](Operation *user) {
    return llvm::map_to_vector(user->getOperands(),
                               [&](Value operand) { return evaluate(operand, points, known); });
  };
  if (Operation *rounding = findRoundTrip(op)) {
    Value scale = evaluate(op->getOperand(1), points, known);
    return emitRoundTrip(*this, rounding, evaluateOperands(rounding), scale);
  }
  return emitPointwise(*this, target.machine, op, evaluateOperands(op));
}

Value NestEmitter::evaluate(Value value, const Points &points, Known &known) {
  if (Value vector = known.lookup(value))
    return vector;
  Value vector = compute(value.getDefiningOp(), points, known);
  if (!vector) {
    // Zeros let the loops around be completed, and `finishNest` reports the op.
    unknownOp = value.getDefiningOp();
    vector = constant(getVectorType(getElementTypeOrSelf(value)), 0);
  }
  return known[value] = vector;
}

Value NestEmitter::evaluate(Value value, const Points &points) {
  Known known;
  return evaluate(value, points, known);
}

void NestEmitter::finishPoints(const Points &points, Known known,
                               function_ref<void(plan::StoreOp, Value)> divert) {
  for (Operation &op : *nest.getBody()) {
    auto result = dyn_cast<plan::StoreOp>(op);
    if (result && divert)
      divert(result, evaluate(result.getValue(), points, known));
    else if (result)
      write(Access::of(result.getView()), points, evaluate(result.getValue(), points, known));
    else if (auto range = dyn_cast<plan::WidenRangeOp>(op))
      widenRange(range, evaluate(range.getValue(), points, known), points.mask);
  }
}

void NestEmitter::widenRange(plan::WidenRangeOp op, Value vector, Value mask) {
  VectorArithmetic m{*this};
  if (mask)
    vector = select(mask, vector, m.constant(0));
  VectorType type = getRangeType(target, getF32Type());
  auto [lowest, highest] = ranges.at(op);
  for (int64_t first = 0; first < getLanes(); first += type.getNumElements()) {
    Value part = takeLanes(*this, vector, first, type.getNumElements());
    update(lowest, type, [&](Value old) { return m.lower(old, part); });
    update(highest, type, [&](Value old) { return m.higher(old, part); });
  }
}

/// Merges this call's range into the one that all threads share. The lowest value is never positive
/// and the highest never negative, and of two floats with one sign the one further from zero has
/// the larger bits. So an atomic maximum of unsigned integers serves for both.
void NestEmitter::publishRange(plan::WidenRangeOp op) {
  VectorArithmetic m{*this};
  for (bool isUpper : {false, true}) {
    VectorType type = getRangeType(target, getF32Type());
    Values repeated(kLanes / type.getNumElements(), load(type, ranges.at(op)[isUpper ? 1 : 0]));
    Value end = reduceLanes(joinLanes(*this, repeated), [&](Value a, Value b) {
      return isUpper ? m.higher(a, b) : m.lower(a, b);
    });
    Value shared =
        advance(getAddress(Access::of(op.getRange()), {}), getF32Type(), size(isUpper ? 1 : 0));
    LLVM::AtomicRMWOp::create(*this, LLVM::AtomicBinOp::umax, shared,
                              make<arith::BitcastOp>(getI32Type(), end),
                              LLVM::AtomicOrdering::monotonic);
  }
}
