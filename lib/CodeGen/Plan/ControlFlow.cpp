#include "ControlFlow.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

static Access inRowMajorOrder(Value buffer, Value value) {
  return {buffer, getElementTypeOrSelf(value), Layout::contiguous(getDims(value))};
}

void ControlFlow::readSize(const Dim &symbol, const Access &access, StringRef message) {
  plan::ReadSizeOp::create(builder, symbol.getSymbol().value_or(""), access.buffer,
                           attr(access.offset * getByteWidth(access.element)), access.element,
                           message);
}

void ControlFlow::setSizes(const SizeBindings &bindings, Operation *op) {
  if (bindings.empty())
    return;
  plan::SetSizesOp::create(
      builder,
      builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(llvm::make_first_range(bindings))),
      DimsAttr::fromDims(op->getContext(), llvm::to_vector(llvm::make_second_range(bindings))),
      getNodeName(op));
}

Value ControlFlow::allocateLate() {
  return plan::AllocOp::create(builder, attr(0), IntegerAttr(), /*late=*/true);
}

/// For each value, a late buffer of this block that holds it in row-major order, and no other.
SmallVector<Value> ControlFlow::takeBuffers(ValueRange values) {
  SetVector<Value> buffers;
  for (Value value : values) {
    Access access = placement.locate(value);
    auto alloc = access.buffer.getDefiningOp<plan::AllocOp>();
    Dims dims = getDims(value);
    int64_t rank = getRank(value);
    if (!alloc || alloc->getBlock() != builder.getInsertionBlock() || buffers.contains(alloc) ||
        access.offset != 0 ||
        access.spread(dims, rank, 0).strides !=
            Layout::contiguous(dims).spread(dims, rank, 0).strides)
      alloc = placement.copyToArena(value).buffer.getDefiningOp<plan::AllocOp>();
    alloc.setLate(true);
    buffers.insert(alloc);
  }
  return llvm::to_vector(buffers);
}

/// Any copies come first, since one may read a buffer that is to be swapped.
void ControlFlow::handOver(ValueRange values, ValueRange buffers) {
  for (auto [own, outer] : llvm::zip_equal(takeBuffers(values), buffers))
    plan::SwapOp::create(builder, outer, own);
}

LogicalResult ControlFlow::buildRegion(Region &from, Region &to, function_ref<void()> finish) {
  Location loc = builder.getLoc();
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&to);
  return placement.inRegion([&] {
    if (failed(buildBlock(from.front())))
      return failure();
    builder.setLoc(loc);
    finish();
    return success();
  });
}

LogicalResult ControlFlow::build(BindSizeOp op) {
  readSize(Dim::symbol(op.getSymbol()), placement.locate(op.getValue()), op.describeFailure());
  return success();
}

LogicalResult ControlFlow::build(IfOp op) {
  Dim condition = makeCondition();
  readSize(condition, placement.locate(op.getCondition()));
  // A result that the caller has memory for is stored there at once.
  SmallVector<Value> buffers;
  for (auto [result, yielded] :
       llvm::zip_equal(op.getResults(), op.getThenRegion().front().back().getOpOperands())) {
    std::optional<Access> output = placement.findOutput(yielded);
    placement.set(result,
                  output ? *output : inRowMajorOrder(buffers.emplace_back(allocateLate()), result));
  }
  auto branch = plan::IfOp::create(builder, attr(condition));
  for (unsigned side : {0, 1}) {
    Region &region = op->getRegion(side);
    auto finish = [&] {
      SmallVector<Value> values;
      for (OpOperand &yielded : region.front().back().getOpOperands()) {
        if (std::optional<Access> output = placement.findOutput(yielded))
          placement.fill(*output, yielded.get());
        else
          values.push_back(yielded.get());
      }
      handOver(values, buffers);
      setSizes(op.getBindings(region), op);
    };
    if (failed(buildRegion(region, branch->getRegion(side), finish)))
      return failure();
  }
  return success();
}

/// A view that needs a copy gets it once, and not in each step.
void ControlFlow::locateCapturedViews(Operation *loop) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(loop->getRegions(), captured);
  for (Value value : captured)
    if (value.getDefiningOp<ViewOpInterface>())
      placement.locate(value);
}

LogicalResult ControlFlow::build(LoopOp op) {
  locateCapturedViews(op);
  SmallVector<Value> buffers;
  for (auto [first, argument] : llvm::zip_equal(op.getStates(), op.getBody()->getArguments())) {
    buffers.push_back(placement.copyToArena(first).buffer);
    buffers.back().getDefiningOp<plan::AllocOp>().setLate(true);
    placement.set(argument, inRowMajorOrder(buffers.back(), argument));
  }
  while (buffers.size() < op.getNumResults())
    buffers.push_back(allocateLate());
  for (auto [result, buffer] : llvm::zip_equal(op.getResults(), buffers))
    placement.set(result, inRowMajorOrder(buffer, result));

  Dim step = Dim::symbol(op.getCounter()), limit = op.getLimit().getValue();
  Dim goesOn = op.getConditional() ? makeCondition() : 1;
  auto prepareStep = [&](const SizeBindings &bindings) {
    setSizes(bindings, op);
    if (op.getConditional())
      readSize(goesOn, placement.locate(op.getResult(0)));
  };
  auto finishStep = [&] {
    SmallVector<Value> states, stateBuffers;
    for (auto [index, value, buffer] : llvm::enumerate(op.getYielded(), buffers)) {
      if (index >= op.getStates().size()) {
        Access row = inRowMajorOrder(buffer, value);
        Dim elements = product(getDims(value)), rows = op.getConditional() ? step + 1 : limit;
        plan::GrowOp::create(builder, buffer, attr(rows * elements * getByteWidth(row.element)));
        row.offset = step * elements;
        placement.fill(row, value);
      } else if (value != op.getBody()->getArgument(index)) {
        states.push_back(value);
        stateBuffers.push_back(buffer);
      }
    }
    handOver(states, stateBuffers);
    prepareStep(op.getNextBindings());
  };
  prepareStep(op.getFirstBindings());
  auto loop = plan::WhileOp::create(builder, attr(Dim::min(limit - step, goesOn)));
  return buildRegion(op.getRegion(), loop.getRegion(), finishStep);
}

/// The sizes of the results are known before the loop, so each step stores its parts in place.
LogicalResult ControlFlow::build(RaggedLoopOp op) {
  locateCapturedViews(op);
  std::optional<Access> offsets;
  if (!op.isBatchLoop())
    offsets = placement.locateWithAdjacentRows(op.getOffsets());
  for (Value result : op.getResults())
    placement.placeResult(result);
  Operation *loop =
      offsets ? plan::RaggedLoopOp::create(builder, op.getCounter(), op.getStart(), op.getLength(),
                                           offsets->buffer,
                                           attr(offsets->offset * getByteWidth(offsets->element)),
                                           attr(op.getCount()), op.getTotal(), op.describeFailure())
              : plan::BatchLoopOp::create(builder, op.getCounter(), op.getStart(), op.getLength())
                    .getOperation();
  return buildRegion(op.getRegion(), loop->getRegion(0), [&] {
    for (OpOperand &part : op.getBody()->getTerminator()->getOpOperands())
      placement.fill(*placement.findOutput(part), part.get());
  });
}

LogicalResult ControlFlow::build(func::ReturnOp op) {
  SmallVector<Value> lateValues;
  SmallVector<unsigned> positions;
  for (OpOperand &returned : op->getOpOperands()) {
    if (std::optional<Access> output = placement.findOutput(returned)) {
      placement.fill(*output, returned.get());
    } else {
      lateValues.push_back(returned.get());
      positions.push_back(returned.getOperandNumber());
    }
  }
  for (auto [buffer, position] : llvm::zip_equal(takeBuffers(lateValues), positions))
    plan::PublishOp::create(builder, buffer, position);
  return success();
}
