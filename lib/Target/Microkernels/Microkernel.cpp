#include "Microkernel.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

Microkernel::Microkernel(Emitter &e, const Panels &panels, int64_t rows, TileOperands operands)
    : e(e), panels(panels), geometry(*panels.geometry), rows(rows),
      element(getRegisterType(geometry.getLhsType(e.getContext()))),
      sumElement(element.isF32() ? element : e.getI32Type()), operands(std::move(operands)) {}

void qc::callShared(Emitter &caller, StringRef kind, std::string key, ArrayRef<Value *> parameters,
                    function_ref<void(Emitter &)> emitBody) {
  Values arguments;
  for (Value *parameter : parameters) {
    key += *parameter ? '+' : '-';
    if (*parameter)
      arguments.push_back(*parameter);
  }
  func::FuncOp function = caller.getLibrary().getOrBuild(key, [&] {
    Emitter e(caller.getLibrary(), caller.getLoc(), kind, ValueRange(arguments).getTypes(), {});
    unsigned position = 0;
    for (Value *parameter : parameters)
      if (*parameter)
        *parameter = e.getParameter(position++);
    emitBody(e);
    return e.finish({});
  });
  arguments.insert(arguments.begin(), caller.getSizeList());
  func::CallOp::create(caller, function, arguments);
}

int64_t qc::countUsedColumns(const Panels &panels) {
  return std::min(panels.columns.getConstant().value_or(INT64_MAX), panels.tile.getColumns());
}

void Microkernel::call(Emitter &caller, const Panels &panels, int64_t rows, TileOperands operands,
                       function_ref<void(Microkernel &)> emitBody, const Twine &variant) {
  std::string kind = llvm::formatv("{0}_{1}_{2}x{3}", operands.height ? "any_tile" : "tile",
                                   getElementName(panels.geometry->getLhsType(caller.getContext())),
                                   rows, panels.tile.getColumns());
  if (panels.narrow)
    kind += "_" + getElementName(panels.narrow);
  if (operands.prefetchStreams != 0)
    kind += "_fetching_" + std::to_string(operands.prefetchStreams);
  // A known depth is part of the function, and no parameter.
  std::optional<int64_t> depth = getConstantIntValue(operands.iterations);
  if (depth)
    operands.iterations = nullptr;
  const RowLayout &layout = operands.layout;
  std::string key = kind + variant.str() +
                    formatDims({depth.value_or(-1), countUsedColumns(panels)}) +
                    formatDims({layout.rowStride, panels.getPanelElements(), operands.sumsStride}) +
                    formatDims(layout.segmentShape) + formatDims(layout.segmentStrides) +
                    (operands.accumulates ? "accumulates" : "");
  callShared(caller, kind, key,
             {&operands.lhs, &operands.panels, &operands.iterations, &operands.sums,
              &operands.prefetch, &operands.prefetchStride, &operands.auxiliary, &operands.height,
              &operands.initialSums},
             [&](Emitter &e) {
               if (depth)
                 operands.iterations = e.size(*depth);
               Microkernel microkernel(e, panels, rows, operands);
               emitBody(microkernel);
             });
}

Values Microkernel::forEachSegment(ValueRange initial,
                                   function_ref<Values(const Index &, ValueRange)> body) {
  // LLVM would sink a loop's only iteration into the stores after it, and there finish one sum at a
  // time, which needs registers for all of the weights.
  if (operands.layout.segmentShape.empty()) {
    segmentStart = operands.lhs;
    return body(e.size(0), initial);
  }
  return e.loop(e.size(0), e.size(product(operands.layout.segmentShape)), 1, initial,
                [&](const Index &segment, ValueRange carried) {
                  segmentStart = e.advance(operands.lhs, element,
                                           operands.layout.getSegmentOffset(e, segment));
                  return body(segment * Index(e, operands.iterations), carried);
                });
}

/// Goes in rounds, each of which prefetches one cache line of each stream. To compute an address in
/// each iteration would slow a low tile by a fifth.
static Values iterateWithStreams(Microkernel &microkernel, ValueRange initial,
                                 function_ref<Values(const Index &, ValueRange)> iterate) {
  Emitter &e = microkernel.e;
  const TileOperands &operands = microkernel.operands;
  Type stored = microkernel.panels.narrow ? microkernel.panels.narrow : microkernel.element;
  int64_t streams = operands.prefetchStreams;
  int64_t length = streams * QC_ALIGNMENT / (kPanelColumns * getByteWidth(stored));
  Index end(e, operands.iterations), rounds = end / length;
  auto fetch = [&](const Index &round) {
    for (int64_t stream : llvm::seq(streams))
      e.prefetch(e.advance(operands.prefetch, e.getI8Type(),
                           Index(e, operands.prefetchStride) * stream + round * QC_ALIGNMENT));
  };
  Values sums = e.loop(e.size(0), rounds, 1, initial, [&](const Index &round, ValueRange before) {
    fetch(round);
    return e.loop(e.size(0), e.size(length), streams, before, [&](const Index &at, Values old) {
      for (int64_t next : llvm::seq(streams))
        old = iterate(round * length + at + next, old);
      return old;
    });
  });
  e.when((rounds * length).isLess(end), [&] { fetch(rounds); });
  return e.loop(rounds * length, end, 1, sums, iterate);
}

Values
Microkernel::forEachIteration(ValueRange initial,
                              function_ref<Values(const Index &, const Index &, ValueRange)> body) {
  return forEachSegment(initial, [&](const Index &first, ValueRange carried) {
    auto iterate = [&](const Index &at, ValueRange old) { return body(at, first + at, old); };
    if (operands.prefetchStreams != 0)
      return iterateWithStreams(*this, carried, iterate);
    return e.loop(e.size(0), {e, operands.iterations}, 1, carried, iterate);
  });
}

Value Microkernel::getLhs(int64_t row, const Index &iterationInSegment) {
  const Dim &stride = operands.layout.rowStride;
  Index start = operands.height && row > 0 ? (Index(e, operands.height) + -1).min(row) * stride
                                           : e.size(stride * row);
  return e.advance(segmentStart, element, iterationInSegment * panels.getIterationDepth() + start);
}

Value Microkernel::getRhs(int64_t column, const Index &tuple) {
  Index offset = tuple * (kPanelColumns * geometry.tupleSize) + panels.getColumnOffset(column);
  return e.advance(operands.panels, panels.narrow ? panels.narrow : element, offset);
}

Value Microkernel::loadRhs(int64_t column, const Index &tuple, int64_t count) {
  Type stored = panels.narrow ? getMemoryType(panels.narrow) : element;
  Value vector = e.load(VectorType::get(count, stored), getRhs(column, tuple));
  if (!panels.narrow)
    return vector;
  return isHalf(panels.narrow) ? e.widenHalves(vector, panels.narrow)
                               : e.make<arith::SIToFPOp>(VectorType::get(count, element), vector);
}

Value Microkernel::getSums(int64_t row, int64_t column) {
  return e.advance(operands.sums, sumElement, e.size(operands.sumsStride) * row + column);
}

void Microkernel::prefetch(const Index &iteration) {
  if (!operands.prefetch || operands.prefetchStreams != 0)
    return;
  Index ahead = iteration * Index(e, operands.prefetchStride);
  e.prefetch(e.advance(operands.prefetch, e.getI8Type(), ahead));
}
