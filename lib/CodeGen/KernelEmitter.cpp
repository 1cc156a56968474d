#include "KernelEmitter.h"

#include "Pointwise.h"
#include "mlir/IR/OperationSupport.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {
/// The parameters of qc_kernel_t after the list of sizes.
enum Parameter : uint8_t { Arguments, Scratch, FirstTask, EndTask };
} // namespace

func::FuncOp FunctionLibrary::add(OwningOpRef<func::FuncOp> function, StringRef kind) {
  for (func::FuncOp known : functions)
    if (OperationEquivalence::isRegionEquivalentTo(&known.getBody(), &function->getBody(),
                                                   OperationEquivalence::IgnoreLocations))
      return known;
  function->setName(target.name.str() + "." + kind.str() + "." + std::to_string(functions.size()));
  module.push_back(*function);
  return functions.emplace_back(function.release());
}

static SmallVector<Type> getParameterTypes(MLIRContext *context) {
  Type pointer = LLVM::LLVMPointerType::get(context), i64 = IntegerType::get(context, 64);
  return {pointer, pointer, i64, i64};
}

KernelEmitter::KernelEmitter(MLIRContext *context, const Kernel &kernel, SizeTable &sizes,
                             FunctionLibrary &library)
    : Emitter(context, sizes, getParameterTypes(context), IntegerType::get(context, 32)),
      kernel(kernel), library(library) {
  auto zeroed = [&](Type type) {
    Value variable = allocate(type, 1);
    store(constant(type, 0), variable);
    return variable;
  };
  failed = zeroed(getI32Type());
  if (kernel.range) {
    lowest = zeroed(getVectorType(getF32Type()));
    highest = zeroed(getVectorType(getF32Type()));
  }
}

int64_t KernelEmitter::getWidest() const {
  // A longer expression is a sum of many taps, whose loads overlap as it is.
  constexpr size_t kMaxTerms = 64;
  return kernel.terms.size() > kMaxTerms ? kLanes : 4 * library.target.floatDot.lanes;
}

void KernelEmitter::update(Value variable, Type type, function_ref<Value(Value)> change) {
  store(change(load(type, variable)), variable);
}

/// On either side of zero, floats further out have larger bits.
void KernelEmitter::publishRange() {
  VectorArithmetic m{*this};
  for (bool isUpper : {false, true}) {
    Value end =
        reduceLanes(load(getVectorType(getF32Type()), isUpper ? highest : lowest),
                    [&](Value a, Value b) { return isUpper ? m.higher(a, b) : m.lower(a, b); });
    LLVM::AtomicRMWOp::create(*this, LLVM::AtomicBinOp::umax,
                              advance(getBuffer(kernel.range), getF32Type(), size(isUpper ? 1 : 0)),
                              make<arith::BitcastOp>(getI32Type(), end),
                              LLVM::AtomicOrdering::monotonic);
  }
}

Step KernelEmitter::finish(StringRef kind) {
  if (kernel.range)
    publishRange();
  step.function = library.add(Emitter::finish(load(getI32Type(), failed)), kind);
  llvm::append_range(step.arguments, llvm::make_first_range(buffers));
  return std::move(step);
}

void KernelEmitter::forEachTask(ArrayRef<Dim> grid, function_ref<void(SmallVector<Index>)> body) {
  step.grid.assign(grid);
  if (product(grid) == 0)
    return;
  // A task may take less time than the divisions that would find its point.
  Index first(*this, getParameter(FirstTask));
  loop(first, {*this, getParameter(EndTask)}, 1,
       llvm::to_vector_of<Value>(delinearize(first, grid)), [&](const Index &, ValueRange carried) {
         auto point = llvm::map_to_vector(llvm::zip(carried, grid), [&](auto pair) {
           return std::get<1>(pair) == 1 ? size(0) : Index(*this, std::get<0>(pair));
         });
         body(point);
         Values next(grid.size());
         Index carry = size(1);
         for (size_t axis = grid.size(); axis-- > 0;) {
           Index moved = point[axis] + carry;
           Value wraps = moved.isEqual(grid[axis]);
           next[axis] = select(wraps, size(0), moved);
           carry = {*this, make<arith::ExtUIOp>(getI64Type(), wraps)};
         }
         return next;
       });
}

void KernelEmitter::failIf(Value condition, StringRef message) {
  if (!StringRef(step.failure).contains(message))
    step.failure += (step.failure.empty() ? "" : ", or ") + message.str();
  update(failed, getI32Type(),
         [&](Value old) { return select(condition, constant(getI32Type(), 1), old); });
}

Value KernelEmitter::useScratch(const Dim &bytes) {
  step.scratchBytes = bytes;
  return getParameter(Scratch);
}

Value KernelEmitter::getBuffer(const Buffer *buffer) {
  if (!buffers.contains(buffer)) {
    Index position = size(static_cast<int64_t>(buffers.size()));
    buffers[buffer] = atEntry([&] {
      return load(getPointerType(), advance(getParameter(Arguments), getI64Type(), position));
    });
  }
  return buffers[buffer];
}

Value KernelEmitter::getAddress(const Access &access, ArrayRef<Index> coordinates) {
  Index offset = size(access.offset);
  for (auto [coordinate, stride] : llvm::zip(coordinates, access.strides))
    if (stride != 0)
      offset = offset + coordinate * stride;
  return advance(getBuffer(access.buffer), access.element, offset);
}

Value KernelEmitter::laneOffsets(const Dim &stride) {
  Value numbers = laneNumbers(getI64Type());
  return make<arith::MulIOp>(numbers, splat(size(stride)));
}

Value KernelEmitter::gatherLanes(const Access &access, Value address, Value offsets, Value mask) {
  // No processor gathers anything narrower than 32 bits.
  Type stored = getMemoryType(access.element);
  bool widens = getByteWidth(stored) < 4 && access.buffer->allowsOverread();
  Type loaded = widens ? getI32Type() : stored, type = getVectorType(loaded);
  Value pointers = advance(address, stored, offsets), zero = constant(type, 0);
  Value lanes = make<LLVM::masked_gather>(
      type, pointers, mask ? mask : firstLanes(size(getLanes())), zero, /*alignment=*/1U);
  return emitCast(*this, lanes, loaded, stored);
}

Value KernelEmitter::readLanes(const Access &access, Value address, const Dim &stride, Value mask) {
  if (stride == 1)
    return load(getVectorType(getMemoryType(access.element)), address, mask);
  return gatherLanes(access, address, laneOffsets(stride), mask);
}

Value KernelEmitter::read(const Access &access, const Points &points) {
  Type stored = getMemoryType(access.element);
  const Dim &stride = access.strides[points.laneAxis];
  auto readOne = [&] { return load(stored, getAddress(access, points.first)); };
  Value lanes;
  if (stride != 0)
    lanes = readLanes(access, getAddress(access, points.first), stride, points.mask);
  else if (llvm::all_equal(access.strides) && access.offset == 0 && access.buffer->allowsOverread())
    // LLVM cannot tell that no store changes the value, and would load it for each vector.
    lanes = splat(atEntry(readOne));
  else
    lanes = splat(readOne());
  return emitCast(*this, lanes, stored, access.element);
}

Value KernelEmitter::toStoredForm(const Access &access, Value vector) {
  if (!access.element.isF32() || access.buffer->place != Buffer::Place::Output)
    return emitCast(*this, vector, access.element, getMemoryType(access.element));
  // Processors differ in the bits of a NaN, and LLVM may swap one float NaN for another.
  Type words = getVectorType(getI32Type());
  Value isNan = make<arith::CmpFOp>(arith::CmpFPredicate::UNO, vector, vector);
  Value bits = make<arith::BitcastOp>(words, vector);
  return select(isNan, constant(words, 0x7fc00000), bits);
}

void KernelEmitter::writeOne(const Access &access, ArrayRef<Index> coordinates, Value scalar) {
  Value first = make<vector::ExtractOp>(toStoredForm(access, splat(scalar)), 0);
  store(first, getAddress(access, coordinates));
}

void KernelEmitter::write(const Access &access, const Points &points, Value vector) {
  vector = toStoredForm(access, vector);
  Value address = getAddress(access, points.first);
  const Dim &stride = access.strides[points.laneAxis];
  // Only an axis of one element is stored with stride 0.
  if (stride == 0 || stride == 1)
    return store(vector, address, points.mask);
  Value pointers = advance(address, access.element, laneOffsets(stride));
  LLVM::masked_scatter::create(*this, vector, pointers,
                               points.mask ? points.mask : firstLanes(size(getLanes())),
                               /*alignment=*/1U);
}

std::pair<Value, Value> KernelEmitter::readIndices(const Term &term, const Dim &rows,
                                                   const Points &points) {
  Value index = emitCast(*this, evaluate(term.operands[0], points),
                         getElementTypeOrSelf(term.op->getOperand(1)), getI64Type());
  Value zero = constant(index.getType(), 0), limit = splat(size(rows));
  Value isNegative = make<arith::CmpIOp>(arith::CmpIPredicate::slt, index, zero);
  index = select(isNegative, make<arith::AddIOp>(index, limit), index);
  Value isValid = make<arith::CmpIOp>(arith::CmpIPredicate::ult, index, limit);
  Value active = points.mask ? points.mask : firstLanes(size(getLanes()));
  Value usable = make<arith::AndIOp>(isValid, active);
  Value isBad =
      make<vector::ReductionOp>(vector::CombiningKind::OR, make<arith::XOrIOp>(usable, active));
  failIf(isBad, describeBadIndex(term.op));
  return {select(isValid, index, zero), usable};
}

Value KernelEmitter::lookUp(const Term &gather, const Points &points) {
  const Term &indices = kernel.terms[gather.operands[0]];
  const Access &table = gather.access;
  Dim rows = getDims(gather.op->getOperand(0))[getAxis(gather.op)];
  auto [positions, usable] = readIndices(gather, rows, points);
  Value offsets = make<arith::MulIOp>(positions, splat(size(gather.tableStride)));
  Value address = getAddress(table, points.first), lanes;
  const Dim &stride = table.strides[points.laneAxis];
  if (indices.op || indices.access.strides[points.laneAxis] != 0)
    lanes = gatherLanes(table, address, make<arith::AddIOp>(offsets, laneOffsets(stride)), usable);
  else // Row zero stands in for a bad one, if the table is sure to have it.
    lanes = readLanes(table, advance(address, table.element, make<vector::ExtractOp>(offsets, 0)),
                      stride, (rows - 1).isKnownNonNegative() ? points.mask : usable);
  return emitCast(*this, lanes, getMemoryType(table.element), table.element);
}

Value KernelEmitter::evaluate(unsigned index, const Points &points, MutableArrayRef<Value> known) {
  const Term &term = kernel.terms[index];
  if (known[index])
    return known[index];
  if (!term.op)
    return known[index] = read(term.access, points);
  if (isa<GatherOp>(term.op))
    return known[index] = lookUp(term, points);
  auto evaluateOperands = [&](const Term &user) {
    return llvm::map_to_vector(user.operands,
                               [&](unsigned operand) { return evaluate(operand, points, known); });
  };
  Values operands = evaluateOperands(term);
  if (const Term *source = isRoundTrip(term.op) ? &kernel.terms[term.operands[0]] : nullptr;
      source && source->op)
    return known[index] = emitRoundTrip(*this, source->op, evaluateOperands(*source), operands[1]);
  return known[index] = emitPointwise(*this, term.op, operands, points.first[points.laneAxis]);
}

Value KernelEmitter::evaluate(unsigned term, const Points &points, Value anchor) {
  SmallVector<Value> known(kernel.terms.size());
  known[kernel.anchor] = anchor;
  return evaluate(term, points, MutableArrayRef(known));
}

void KernelEmitter::finishPoints(const Points &points, Value anchor) {
  Value result = evaluate(kernel.terms.size() - 1, points, anchor);
  if (kernel.result.buffer)
    write(kernel.result, points, result);
  if (!kernel.range)
    return;
  VectorArithmetic m{*this};
  if (points.mask)
    result = select(points.mask, result, m.constant(0));
  Type type = VectorType::get(kLanes, getF32Type());
  update(lowest, type, [&](Value old) {
    return combineParts(old, result, [&](Value a, Value b) { return m.lower(a, b); });
  });
  update(highest, type, [&](Value old) {
    return combineParts(old, result, [&](Value a, Value b) { return m.higher(a, b); });
  });
}

static void emitBody(KernelEmitter &e) {
  switch (e.kernel.kind) {
  case Kernel::Kind::Map:
    return emitMap(e);
  case Kernel::Kind::Rows:
    return emitRows(e);
  case Kernel::Kind::Reduction:
    return emitReduction(e);
  case Kernel::Kind::TopK:
    return emitTopK(e);
  case Kernel::Kind::Scatter:
    return emitScatter(e);
  case Kernel::Kind::Pack:
    return emitPack(e);
  case Kernel::Kind::Product:
    return emitProduct(e);
  case Kernel::Kind::Chain:
    return emitChain(e);
  }
}

Step codegen::emitKernel(MLIRContext *context, const Kernel &kernel, SizeTable &sizes,
                         FunctionLibrary &library) {
  KernelEmitter e(context, kernel, sizes, library);
  emitBody(e);
  Step step = e.finish(getKindName(kernel));
  step.work = Work::of(kernel);
  return step;
}
