// The rewrites before and after the states are formed.

#include "Stages.h"
#include "mlir/IR/IRMapping.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::generator;

Value generator::skipHalfCasts(Value value, SetVector<Type> &halves) {
  while (auto cast = value.getDefiningOp<CastOp>()) {
    Type from = getElementTypeOrSelf(cast.getInput()), to = getElementTypeOrSelf(value);
    if (!isHalf(from) && !isHalf(to))
      break;
    halves.insert(isHalf(from) ? from : to);
    value = cast.getInput();
  }
  return value;
}

OpOperand *generator::findScaledOperand(Operation *op) {
  if (!isa_and_present<MulOp>(op) || !getElementTypeOrSelf(op->getResult(0)).isF32())
    return nullptr;
  unsigned scaled = getRank(op->getOperand(0)) == 0 ? 1 : 0;
  return product(getDims(op->getOperand(1 - scaled))) == 1 &&
                 op->getOperand(scaled).getType() == op->getResult(0).getType()
             ? &op->getOpOperand(scaled)
             : nullptr;
}

static bool hasEarlierTokens(Operation *op) {
  Dim past = TokenCounts::of(op->getParentOfType<func::FuncOp>()).past;
  return product(getDims(op->getResult(0))).mentions(past);
}

/// Before: qc.gather %stack, 1
/// After:  qc.reshape(qc.slice %stack from 1)
static LogicalResult sliceInsteadOfGather(GatherOp op, PatternRewriter &rewriter) {
  std::optional<double> given = evaluateScalar(op.getIndices());
  std::optional<int64_t> size = getDims(op.getInput())[op.getAxis()].getConstant();
  if (!given || !size || !hasEarlierTokens(op))
    return rewriter.notifyMatchFailure(op, "takes no fixed part of a past");
  auto index = static_cast<int64_t>(std::clamp<double>(*given, INT32_MIN, INT32_MAX));
  if (index < -*size || index >= *size)
    return rewriter.notifyMatchFailure(op, "must fail the run");
  Value part = SliceOp::create(rewriter, op.getLoc(), op.getInput(), op.getAxis(),
                               Dim(index < 0 ? index + *size : index), Dim(1));
  rewriter.replaceOpWithNewOp<ReshapeOp>(op, part, getDims(op));
  return success();
}

/// Before: qc.slice(qc.concat(%a, %b)), where the slice lies within %b
/// After:  qc.slice(%b)
static LogicalResult sliceOneInput(SliceOp op, PatternRewriter &rewriter) {
  auto stack = op.getInput().getDefiningOp<ConcatOp>();
  int64_t axis = op.getAxis();
  if (!stack || stack.getAxis() != axis || op.getStep() != 1 ||
      !getDims(stack)[axis].getConstant() || !hasEarlierTokens(op))
    return rewriter.notifyMatchFailure(op, "takes nothing from a stack of pasts");
  Dim start = op.getStart().getValue(), count = getDims(op)[axis];
  for (Value input : stack.getInputs()) {
    Dim size = getDims(input)[axis];
    if (start.isKnownNonNegative() && (size - start - count).isKnownNonNegative()) {
      rewriter.replaceOpWithNewOp<SliceOp>(op, input, axis, start, count);
      return success();
    }
    start = start - size;
  }
  return rewriter.notifyMatchFailure(op, "spans several inputs");
}

void generator::populateUnstackingPatterns(RewritePatternSet &patterns) {
  patterns.add(sliceInsteadOfGather).add(sliceOneInput);
}

/// The value that some views show. Adds those views to `views`, the last one first.
static Value skipViews(Value value, SmallVectorImpl<Operation *> &views) {
  while (auto view = value.getDefiningOp<ViewOpInterface>()) {
    views.push_back(view);
    value = view.getInput();
  }
  return value;
}

/// The op that reads a state, if the value is a view of its result.
static Operation *findRead(Value value) {
  SmallVector<Operation *> views;
  Operation *source = skipViews(value, views).getDefiningOp();
  return isStateRead(source) ? source : nullptr;
}

/// Reads a state of halves as floats, and does not round it to its own type again. Both are exact.
static LogicalResult readAsFloats(CastOp op, PatternRewriter &rewriter) {
  Type half = getElementTypeOrSelf(op.getInput());
  if (!isHalf(half) || !op.getType().getElementType().isF32())
    return rewriter.notifyMatchFailure(op, "does not widen a half");
  if (Operation *read = op.getInput().getDefiningOp(); isStateRead(read)) {
    rewriter.replaceOp(
        op, createRead(rewriter, op.getLoc(), read->getOperand(0), rewriter.getF32Type()));
    return success();
  }
  auto rounding = op.getInput().getDefiningOp<CastOp>();
  Operation *read = rounding ? findRead(rounding.getInput()) : nullptr;
  if (!read || rounding.getInput().getType() != op.getType() ||
      getContents(read->getOperand(0).getType()).getElementType() != half)
    return rewriter.notifyMatchFailure(op, "does not round a state to its own type");
  rewriter.replaceOp(op, rounding.getInput());
  return success();
}

/// Exporters scale all keys, which would copy the whole cache for each token. This changes the
/// result only by rounding.
///
/// Before: qc.batch_matmul(%queries, view(qc.mul(%keys, %scale)))
/// After:  qc.batch_matmul(qc.mul(%queries, %scale), view(%keys))
static LogicalResult moveScaleOffCache(BatchMatmulOp op, PatternRewriter &rewriter) {
  SmallVector<Operation *> views;
  Value scaled = skipViews(op.getRhs(), views);
  OpOperand *keys = findScaledOperand(scaled.getDefiningOp());
  Operation *read = keys ? findRead(keys->get()) : nullptr;
  if (!read)
    return rewriter.notifyMatchFailure(op, "the right operand is no scaled state");

  IRMapping unscaled;
  unscaled.map(scaled, keys->get());
  for (Operation *view : llvm::reverse(views))
    rewriter.clone(*view, unscaled);
  Value scale = keys->getOwner()->getOperand(1 - keys->getOperandNumber());
  scale = ReshapeOp::create(rewriter, scale.getLoc(), scale, Dims());
  Value queries = MulOp::create(rewriter, scaled.getLoc(), op.getLhs(), scale);
  rewriter.modifyOpInPlace(op, [&] {
    op.getLhsMutable().assign(queries);
    op.getRhsMutable().assign(unscaled.lookup(op.getRhs()));
  });
  return success();
}

/// The symbols that the function needs, apart from those in the unused results of `branch`.
static llvm::StringSet<> findNeededSymbols(IfOp branch) {
  llvm::StringSet<> symbols;
  AttrTypeWalker walker;
  walker.addWalk([&](DimAttr size) {
    size.getValue().walk([&](const Dim::Atom &atom) { symbols.insert(atom.name); });
  });
  branch->getParentOfType<func::FuncOp>().getBody().walk([&](Operation *op) {
    walker.walk(op->getAttrDictionary());
    for (Value result : op->getResults())
      if (op != branch || !result.use_empty())
        walker.walk(result.getType());
  });
  return symbols;
}

/// A branch that still gave a present would copy it. A result stays if it binds a needed size.
static LogicalResult dropUnusedResults(IfOp op, PatternRewriter &rewriter) {
  if (llvm::none_of(op.getResults(), std::mem_fn(&Value::use_empty)))
    return rewriter.notifyMatchFailure(op, "all results are used");
  llvm::StringSet<> needed = findNeededSymbols(op), neededHere;
  auto binds = llvm::filter_to_vector(op.getBoundSymbols(),
                                      [&](StringRef name) { return needed.contains(name); });
  neededHere.insert_range(binds);
  llvm::BitVector dropped(op.getNumResults());
  SmallVector<Value> kept;
  for (OpResult result : op.getResults()) {
    if (result.use_empty() && findSymbols(product(getDims(result)), neededHere).empty())
      dropped.set(result.getResultNumber());
    else
      kept.push_back(result);
  }
  if (dropped.none())
    return rewriter.notifyMatchFailure(op, "the unused results bind sizes");

  llvm::StringSet<> bound;
  bound.insert_range(op.getBoundSymbols());
  for (Value result : kept)
    for (const std::string &name : findSymbols(product(getDims(result)), bound))
      if (neededHere.insert(name).second)
        binds.push_back(rewriter.getStringAttr(name));
  auto smaller = IfOp::create(rewriter, op.getLoc(), ValueRange(kept).getTypes(), op.getCondition(),
                              rewriter.getStrArrayAttr(binds));
  for (auto [from, to] : llvm::zip_equal(op->getRegions(), smaller->getRegions())) {
    Operation *yield = from.front().getTerminator();
    rewriter.modifyOpInPlace(yield, [&] { yield->eraseOperands(dropped); });
    rewriter.inlineRegionBefore(from, to, to.end());
  }
  rewriter.replaceAllUsesWith(kept, smaller.getResults());
  rewriter.eraseOp(op);
  return success();
}

void generator::populateStateCleanupPatterns(RewritePatternSet &patterns) {
  patterns.add(readAsFloats).add(moveScaleOffCache).add(dropUnusedResults);
}
