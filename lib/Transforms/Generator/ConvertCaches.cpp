// Stores keys and values in another type. With bytes or halves, each position of each head has a
// scale, which a product's sum does not mix with any other:
//
//     queries x keys      =>   (queries x codes) * scales
//     weights x values    =>   (weights * scales) x codes
//
// So what is stored for a token depends on no other token, and halves cannot overflow. A NaN or an
// infinity makes its scale one too, and so reaches the results although no byte can hold it.

#include "mlir/Transforms/RegionUtils.h"
#include "quantc/Analysis/StateReaders.h"
#include "quantc/Transforms/Passes.h"
#include "llvm/ADT/StringSwitch.h"

#include <cfloat>

namespace mlir::qc {
#define GEN_PASS_DEF_CONVERTCACHESPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// The attribute of a generator that names the type to which its caches have been converted.
static constexpr StringLiteral kConvertedAttr = "qc.kv_cache";

static Type getStoredType(StateOp state) { return getContents(state.getType()).getElementType(); }

/// What a write stores, before the model rounds it to a half.
static Value getUnrounded(ImplicitLocOpBuilder &builder, Operation *write) {
  Value values = write->getOperand(1);
  if (auto cast = values.getDefiningOp<CastOp>(); cast && isHalf(getElementTypeOrSelf(values)))
    return cast.getInput();
  return builder.createOrFold<CastOp>(values, builder.getF32Type());
}

static void widen(StateOp state) {
  std::optional<int64_t> axis;
  if (auto cache = dyn_cast<CacheType>(state.getType()))
    axis = cache.getAxis();
  ImplicitLocOpBuilder builder(state.getLoc(), state);
  DerivedState floats(state, getDims(state.getType()), axis, builder.getF32Type());
  for (Operation *write : collectWrites(state)) {
    builder.setInsertionPoint(write);
    floats.write(builder, write, getUnrounded(builder, write));
  }
  for (Operation *read : collectReads(state)) {
    builder.setInsertionPoint(read);
    Value old = read->getResult(0), wide = floats.read(builder, old.getLoc(), read->getOperand(0));
    old.replaceAllUsesWith(builder.createOrFold<CastOp>(wide, getElementTypeOrSelf(old)));
  }
}

/// The permutation that swaps the last two axes.
static SmallVector<int64_t> getMatrixTranspose(int64_t rank) {
  auto perm = llvm::to_vector(llvm::seq(rank));
  std::swap(perm[rank - 2], perm[rank - 1]);
  return perm;
}

/// Whether the value is a softmax's result, perhaps viewed, masked or scaled.
static bool areWeights(Value value) {
  SetVector<Value> sources(llvm::from_range, ValueRange(value));
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (isa_and_present<SoftmaxOp>(op))
      return true;
    if (isa_and_present<ViewOpInterface, SelectOp, MulOp, CastOp>(op))
      sources.insert_range(op->getOperands());
  }
  return false;
}

/// Whether the positions are the products' columns, and not their depth. A constant state has no
/// axis that grows, so there the products tell.
static bool holdsKeys(const ReaderGroup &group) {
  if (std::optional<int64_t> axis = group.path.getPositionAxis())
    return *axis == llvm::size(group.path.getDims()) - 1;
  return llvm::none_of(group.readers,
                       [](StateReader reader) { return areWeights(reader.product.getLhs()); });
}

/// Returns the codes of each row, and its scale.
static std::pair<Value, Value> roundRows(ImplicitLocOpBuilder &builder, Value rows, Type element) {
  auto scalar = [&](double number) {
    return createScalar(builder, builder.getLoc(), builder.getF32Type(), number);
  };
  Value scales = ReduceMaxOp::create(builder, AbsOp::create(builder, rows), getRank(rows) - 1);
  if (element.isInteger())
    scales = DivOp::create(builder, scales, scalar(INT8_MAX));
  scales = MaxOp::create(builder, scales, scalar(FLT_MIN));
  Value codes = DivOp::create(builder, rows, scales);
  if (element.isInteger())
    codes = RoundOp::create(builder, codes);
  return {CastOp::create(builder, codes, element), scales};
}

/// `scales` has a row for each matrix, with an element for each position of the state.
static void applyScales(ImplicitLocOpBuilder &builder, const StateReader &reader, Value scales,
                        bool areKeys) {
  ProductOpInterface product = reader.product;
  Value scaled = areKeys ? product.getResult() : product.getLhs();
  Dim length = getDims(scaled).back();
  scales = builder.createOrFold<SliceOp>(scales, getRank(scales) - 1, reader.firstPosition, length);
  if (isa<DenseOp>(product))
    scales = ReshapeOp::create(builder, scales, Dims{length});
  if (!areKeys)
    return product->setOperand(0, MulOp::create(builder, scaled, scales));
  builder.setInsertionPointAfter(product);
  auto scores = MulOp::create(builder, scaled, scales);
  scaled.replaceAllUsesExcept(scores, scores);
}

/// Gives the group's products states of their own, with a row for each position.
static void narrow(StateOp state, const ReaderGroup &group, Type element) {
  bool areKeys = holdsKeys(group);
  StatePath toRows = group.path;
  SmallVector<int64_t> transpose = getMatrixTranspose(llvm::size(toRows.getDims()));
  if (areKeys)
    toRows.transpose(transpose);
  ImplicitLocOpBuilder builder(state.getLoc(), state);
  Dims dims = toRows.getDims();
  DerivedState codes(state, dims, toRows.getPositionAxis(), element);
  dims.back() = 1;
  DerivedState scales(state, dims, toRows.getPositionAxis(), builder.getF32Type());

  for (Operation *write : collectWrites(state)) {
    builder.setInsertionPoint(write);
    builder.setLoc(write->getLoc());
    auto [newCodes, newScales] =
        roundRows(builder, toRows.applyTo(builder, getUnrounded(builder, write)), element);
    codes.write(builder, write, newCodes);
    scales.write(builder, write, newScales);
  }
  for (StateReader reader : group.readers) {
    Location loc = reader.product.getLoc();
    builder.setInsertionPoint(reader.product);
    builder.setLoc(loc);
    Value matrices = codes.read(builder, loc, reader.version);
    reader.redirect(builder, group.path,
                    areKeys ? TransposeOp::create(builder, matrices, transpose) : matrices);
    Value column = scales.read(builder, loc, reader.version);
    applyScales(builder, reader, TransposeOp::create(builder, column, transpose), areKeys);
  }
}

/// An op other than the products of `groups` that reads the state through any views, or null.
static Operation *findOtherReader(StateOp state, ArrayRef<ReaderGroup> groups) {
  DenseSet<OpOperand *> known;
  for (const ReaderGroup &group : groups)
    for (const StateReader &reader : group.readers)
      known.insert(&reader.product->getOpOperand(1));
  SmallVector<Operation *> pending = collectReads(state);
  while (!pending.empty()) {
    for (OpOperand &use : pending.pop_back_val()->getUses()) {
      if (isa<ViewOpInterface>(use.getOwner()))
        pending.push_back(use.getOwner());
      else if (!known.contains(&use))
        return use.getOwner();
    }
  }
  return nullptr;
}

namespace {

struct ConvertCaches final : qc::impl::ConvertCachesPassBase<ConvertCaches> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(convert(getOperation())))
      signalPassFailure();
  }

  InFlightDiagnostic refuse(Location loc) {
    return emitError(loc) << "cannot store keys and values in " << type << ": ";
  }

  LogicalResult convert(func::FuncOp function) {
    IRRewriter rewriter(&getContext());
    Type element = llvm::StringSwitch<Type>(type)
                       .Case("float32", rewriter.getF32Type())
                       .Case("float16", rewriter.getF16Type())
                       .Case("int8", rewriter.getI8Type())
                       .Default(Type());
    Location loc = rewriter.getUnknownLoc();
    if (!element)
      return refuse(loc) << "expected float32, float16 or int8";
    if (!isGenerator(function))
      return refuse(loc) << "the model is no generator; add --generate";
    if (failed(verifyGenerator(function)))
      return failure();
    if (auto earlier = function->getAttrOfType<StringAttr>(kConvertedAttr)) {
      if (earlier.getValue() == type)
        return success();
      return refuse(loc) << "they have been converted to " << earlier.getValue()
                         << " already; start from the file that this one was made of";
    }

    FailureOr<SmallVector<StateOp>> states = chooseStates(function, element);
    if (failed(states))
      return failure();
    for (StateOp state : *states) {
      if (element.isF32())
        widen(state);
      else
        for (const ReaderGroup &group : findReaderGroups(state))
          narrow(state, group, element);
    }
    (void)runRegionDCE(rewriter, function.getBody());
    llvm::for_each(*states, eraseState);
    if (!states->empty())
      function->setAttr(kConvertedAttr, rewriter.getStringAttr(type));
    return success();
  }

  /// A constant state that other ops read may hold anything, such as a mask. So it stays as it is.
  FailureOr<SmallVector<StateOp>> chooseStates(func::FuncOp function, Type element) {
    SmallVector<StateOp> chosen;
    bool hasCache = false;
    for (StateOp state : collectOps<StateOp>(function)) {
      Type stored = getStoredType(state);
      bool isCache = isa<CacheType>(state.getType());
      if ((!stored.isF32() && !isHalf(stored)) || (!isCache && !state.getConstant()))
        continue;
      hasCache |= isCache;
      if (stored == element)
        continue;
      Operation *other =
          element.isF32() ? nullptr : findOtherReader(state, findReaderGroups(state));
      if (other && isCache)
        return refuse(other->getLoc())
               << "this node reads '" << state.getPast()
               << "', and is not a float product with the queries or with attention's weights; "
                  "leave out --kv-cache";
      if (!other)
        chosen.push_back(state);
    }
    if (!hasCache && !element.isF32())
      return refuse(UnknownLoc::get(&getContext()))
             << "the model has no cache of floats that grows with each token; leave out --kv-cache";
    return chosen;
  }
};

} // namespace
