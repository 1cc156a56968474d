#include "quantc/Emitter/Emitter.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/Support/SaveAndRestore.h"

#include <set>

using namespace mlir;
using namespace mlir::qc;

Type qc::getRegisterType(Type element) {
  return isReal(element) ? element
                         : IntegerType::get(element.getContext(), element.getIntOrFloatBitWidth());
}

Type qc::getMemoryType(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8)
                              : getRegisterType(element);
}

Index Index::lift(const Dim &dim) const { return emitter->size(dim); }

Value Index::isLess(const Index &rhs) const {
  return emitter->make<arith::CmpIOp>(arith::CmpIPredicate::slt, value, rhs.value);
}

Value Index::isEqual(const Dim &rhs) const {
  return emitter->make<arith::CmpIOp>(arith::CmpIPredicate::eq, value, lift(rhs).value);
}

Emitter::Emitter(FunctionLibrary &library, Location loc, StringRef kind, TypeRange moreParameters,
                 TypeRange results)
    : ImplicitLocOpBuilder(loc, loc.getContext()), library(library) {
  SmallVector<Type> parameters = {getPointerType()};
  llvm::append_range(parameters, moreParameters);
  function = library.create(loc, kind, getFunctionType(parameters, results));
  setInsertionPointToEnd(function.addEntryBlock());
  entryEnd = constant(getI1Type(), 0).getDefiningOp();
}

func::FuncOp Emitter::finish(ValueRange results) {
  func::ReturnOp::create(*this, results);
  entryEnd->erase();
  return function;
}

void Emitter::alignStack() {
  function->setAttr("passthrough",
                    getArrayAttr(getStrArrayAttr({"alignstack", std::to_string(QC_ALIGNMENT)})));
}

Value Emitter::atEntry(function_ref<Value()> emit) {
  InsertionGuard guard(*this);
  setInsertionPoint(entryEnd);
  return emit();
}

Index Emitter::size(const Dim &dim) {
  Value &value = loadedSizes[dim];
  if (!value) {
    value = atEntry([&]() -> Value {
      if (std::optional<int64_t> known = dim.getConstant())
        return make<arith::ConstantOp>(getI64IntegerAttr(*known));
      if (library.getSizes().isLocal(dim))
        return computeSize(dim);
      return load(getI64Type(),
                  advance(getSizeList(), getI64Type(), size(library.getSizes().add(dim))));
    });
  }
  return {*this, value};
}

Index Emitter::computeSize(const Dim &dim) {
  if (!library.getSizes().isLocal(dim))
    return size(dim);
  auto computeAtom = [&](const Dim::Atom &atom) -> Value {
    using Kind = Dim::Atom::Kind;
    if (!library.getSizes().isLocal(Dim(atom)))
      return size(Dim(atom));
    if (atom.kind == Kind::Symbol)
      return localSizes.at(Dim(atom));
    Index lhs = computeSize(*atom.lhs), rhs = computeSize(*atom.rhs);
    if (atom.kind != Kind::FloorDiv)
      return atom.kind == Kind::Min ? lhs.min(rhs) : make<arith::MaxSIOp>(lhs, rhs);
    Value isZero = rhs.isEqual(0);
    return select(isZero, size(0), make<arith::FloorDivSIOp>(lhs, select(isZero, size(1), rhs)));
  };
  Index sum = size(0);
  for (const auto &[monomial, coefficient] : dim.getTerms()) {
    Index term = size(coefficient);
    for (const Dim::Atom &atom : monomial)
      term = term * Index(*this, computeAtom(atom));
    sum = sum + term;
  }
  return sum;
}

SmallVector<Index> Emitter::delinearize(Index position, ArrayRef<Dim> shape) {
  SmallVector<Index> coordinates(shape.size(), position);
  for (size_t axis = shape.size(); axis-- > 1;) {
    coordinates[axis] = position % shape[axis];
    coordinates[axis - 1] = position = position / shape[axis];
  }
  return coordinates;
}

Value Emitter::constant(Type type, double value) {
  Type element = getElementTypeOrSelf(type);
  TypedAttr attr;
  if (isReal(element))
    attr = getFloatAttr(element, value);
  else
    attr =
        getIntegerAttr(element, APInt(element.getIntOrFloatBitWidth(), static_cast<int64_t>(value),
                                      /*isSigned=*/true, /*implicitTrunc=*/true));
  if (auto vector = dyn_cast<VectorType>(type))
    attr = DenseElementsAttr::get(vector, Attribute(attr));
  return make<arith::ConstantOp>(attr);
}

void Emitter::withLanes(int64_t count, function_ref<void()> body) {
  llvm::SaveAndRestore widened(lanes, count);
  body();
}

VectorType Emitter::getVectorType(Type element) const {
  return VectorType::get(lanes, getRegisterType(element));
}

Value Emitter::splat(Value scalar, int64_t count) {
  return make<vector::BroadcastOp>(VectorType::get(count, scalar.getType()), scalar);
}

Value Emitter::laneNumbers(Type element) {
  auto numbers = llvm::map_to_vector(
      llvm::seq(lanes), [&](int64_t lane) { return APInt(element.getIntOrFloatBitWidth(), lane); });
  return make<arith::ConstantOp>(DenseElementsAttr::get(getVectorType(element), numbers));
}

Value Emitter::firstLanes(const Index &count) {
  Value narrow = make<arith::TruncIOp>(getI32Type(), Value(count));
  Value numbers = laneNumbers(getI32Type());
  Value mask = make<arith::CmpIOp>(arith::CmpIPredicate::slt, numbers, splat(narrow));
  laneCounts[mask] = count;
  return mask;
}

Value Emitter::combineParts(Value total, Value vector, function_ref<Value(Value, Value)> combine,
                            bool inAnyOrder) {
  Values parts;
  for (int64_t first = 0; first < lanes; first += kLanes)
    parts.push_back(
        make<vector::ShuffleOp>(vector, vector, llvm::to_vector(llvm::seq(first, first + kLanes))));
  parts.insert(inAnyOrder && parts.size() > 1 ? parts.end() : parts.begin(), total);
  return llvm::accumulate(llvm::drop_begin(parts), parts.front(), combine);
}

Value Emitter::reduceLanes(Value vector, function_ref<Value(Value, Value)> combine) {
  for (int64_t half = kLanes / 2; half > 0; half /= 2) {
    auto take = [&](int64_t first) {
      return make<vector::ShuffleOp>(vector, vector,
                                     llvm::to_vector(llvm::seq(first, first + half)));
    };
    Value lower = take(0), upper = take(half);
    vector = combine(lower, upper);
  }
  return make<vector::ExtractOp>(vector, 0);
}

Value Emitter::allocate(Type type, int64_t count) {
  Value length = size(count);
  return atEntry(
      [&] { return make<LLVM::AllocaOp>(getPointerType(), type, length, QC_ALIGNMENT); });
}

Value Emitter::advance(Value pointer, Type element, Value count) {
  Type type = getPointerType();
  if (auto counts = dyn_cast<VectorType>(count.getType()))
    type = counts.clone(type);
  return make<LLVM::GEPOp>(type, getMemoryType(element), pointer, ValueRange(count));
}

/// A bf16 is the upper half of a float.
Value Emitter::widenHalves(Value bits, Type half) {
  auto type = cast<VectorType>(bits.getType());
  VectorType floats = type.clone(getF32Type()), words = type.clone(getI32Type());
  if (half.isF16())
    return make<arith::ExtFOp>(floats, make<arith::BitcastOp>(type.clone(half), bits));
  Value wide = make<arith::ExtUIOp>(words, bits);
  return make<arith::BitcastOp>(floats, make<arith::ShLIOp>(wide, constant(words, 16)));
}

Value Emitter::load(Type type, Value pointer, Value mask) {
  if (mask)
    return make<LLVM::MaskedLoadOp>(type, pointer, mask, constant(type, 0), /*alignment=*/1U);
  return make<LLVM::LoadOp>(type, pointer, /*alignment=*/1U);
}

void Emitter::store(Value value, Value pointer, Value mask) {
  if (mask)
    LLVM::MaskedStoreOp::create(*this, value, pointer, mask, /*alignment=*/1U);
  else
    LLVM::StoreOp::create(*this, value, pointer, /*alignment=*/1U);
}

void Emitter::prefetch(Value pointer) {
  LLVM::Prefetch::create(*this, pointer, /*rw=*/0U, /*hint=*/2U, /*cache=*/1U);
}

Emitter::Values Emitter::loop(const Index &begin, const Index &end, int64_t step,
                              ValueRange initial,
                              function_ref<Values(const Index &, ValueRange)> body) {
  auto op = scf::ForOp::create(*this, Value(begin), Value(end), Value(size(step)), initial,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBody());
  scf::YieldOp::create(*this, body({*this, op.getInductionVar()}, op.getRegionIterArgs()));
  return op.getResults();
}

void Emitter::loop(const Index &begin, const Index &end, int64_t step,
                   function_ref<void(const Index &)> body) {
  loop(begin, end, step, {}, [&](const Index &index, ValueRange) {
    body(index);
    return Values();
  });
}

Emitter::Values Emitter::loopWithVaryingStep(
    const Index &begin, const Index &end, ValueRange initial,
    function_ref<std::pair<Index, Values>(const Index &, ValueRange)> body) {
  Values carried = initial;
  carried.push_back(begin);
  auto op = scf::WhileOp::create(*this, ValueRange(carried).getTypes(), carried, nullptr, nullptr);
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBeforeBody());
  scf::ConditionOp::create(*this, Index(*this, op.getBeforeArguments().back()).isLess(end),
                           op.getBeforeArguments());
  setInsertionPointToEnd(op.getAfterBody());
  auto [position, next] =
      body({*this, op.getAfterArguments().back()}, op.getAfterArguments().drop_back());
  next.push_back(position);
  scf::YieldOp::create(*this, next);
  return op.getResults().drop_back();
}

void Emitter::when(Value condition, function_ref<void()> then, function_ref<void()> otherwise) {
  auto op = scf::IfOp::create(*this, condition, static_cast<bool>(otherwise));
  InsertionGuard guard(*this);
  setInsertionPoint(op.thenYield());
  then();
  if (otherwise) {
    setInsertionPoint(op.elseYield());
    otherwise();
  }
}

Emitter::Values
Emitter::forEachVector(Span span, ValueRange initial,
                       function_ref<Values(const Index &, Value, ValueRange)> body) {
  Values carried = initial;
  // If the length is known, one vector takes all whole multiples of kLanes that the widest vectors
  // leave. With a length of 112 and 64 as the widest, that one has 48 lanes.
  int64_t left = span.length.getConstant().value_or(0) % span.widest;
  int64_t narrower = std::max<int64_t>(left - left % kLanes, kLanes);
  for (int64_t width : std::set<int64_t, std::greater<>>{span.widest, narrower}) {
    if ((width - 1 - span.length).isKnownNonNegative())
      continue;
    bool isLast = span.length.divideExactly(width == span.widest ? width : kLanes).has_value();
    Index split = isLast ? span.end : span.end - (span.end - span.begin) % width;
    llvm::SaveAndRestore widened(lanes, width);
    carried = loop(span.begin, split, width, carried,
                   [&](const Index &at, ValueRange old) { return body(at, nullptr, old); });
    if (isLast)
      return carried;
    span.begin = split;
  }
  // The tail, if there is one, is a loop of one iteration.
  Index rest = span.end - span.begin;
  return loop(size(0), rest.min(1), 1, carried, [&](const Index &, ValueRange last) {
    return body(span.begin, firstLanes(rest), last);
  });
}

void Emitter::forEachVector(const Span &span, function_ref<void(const Index &, Value)> body) {
  forEachVector(span, {}, [&](const Index &at, Value mask, ValueRange) {
    body(at, mask);
    return Values();
  });
}
