#include "TileFunction.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

using Values = Emitter::Values;

static const Dim &getRowStride(const Kernel &kernel) {
  return kernel.lhs.strides[kernel.shape.size() - 2];
}

namespace {

class TileEmitter {
public:
  TileEmitter(Emitter &e, const Kernel &kernel, int64_t rows, bool prefetches)
      : e(e), panels(*kernel.panels), dot(*panels.dot), rows(rows), lhsStride(getRowStride(kernel)),
        runs(kernel.lhsRuns), registersPerRow(panels.tile.panels * kPanelColumns / dot.lanes),
        lhsElement(getRegisterType(dot.getLhsType(e.getContext()))),
        rhsElement(lhsElement.isF32() ? lhsElement : e.getI8Type()),
        operands{e.getParameter(0),
                 e.getParameter(1),
                 e.getParameter(2),
                 e.getParameter(3),
                 prefetches ? e.getParameter(4) : Value(),
                 prefetches ? e.getParameter(5) : Value()} {}

  void emit() {
    Type sumElement = lhsElement.isF32() ? lhsElement : e.getI32Type();
    Values zeros(rows * registersPerRow, e.constant(VectorType::get(dot.lanes, sumElement), 0));
    Values sums = e.loop(e.size(0), e.size(panels.runs), 1, zeros,
                         [&](const Index &run, ValueRange old) { return emitRun(run, old); });
    for (auto [index, sum] : llvm::enumerate(sums))
      e.store(sum, e.advance(operands.sums, sumElement,
                             e.size(static_cast<int64_t>(index) * dot.lanes)));
  }

private:
  Values emitRun(const Index &run, ValueRange sums) {
    Index offset = e.size(0), steps(e, operands.steps);
    for (auto [position, stride] : llvm::zip(e.delinearize(run, runs.shape), runs.strides))
      offset = offset + position * stride;
    runStart = e.advance(operands.lhs, lhsElement, offset);
    return e.loop(e.size(0), steps, 1, sums, [&](const Index &step, ValueRange old) {
      return emitStep(step, run * steps + step, old);
    });
  }

  /// A vector with one lane for each group of elements that an instruction takes from the row.
  Value loadLhs(int64_t row, const Index &step) {
    Type group = lhsElement.isF32()
                     ? lhsElement
                     : e.getIntegerType(dot.depth * lhsElement.getIntOrFloatBitWidth());
    Index offset = step * panels.getStepDepth() + lhsStride * row;
    return e.load(VectorType::get(dot.unroll, group), e.advance(runStart, lhsElement, offset));
  }

  Value loadRhs(int64_t column, const Index &group) {
    Index offset =
        group * (kPanelColumns * dot.depth) +
        (panels.getPanelElements() * (column / kPanelColumns) + column % kPanelColumns * dot.depth);
    return e.load(VectorType::get(dot.lanes * dot.depth, rhsElement),
                  e.advance(operands.panels, rhsElement, offset));
  }

  Values emitStep(const Index &stepInRun, const Index &step, Values sums) {
    if (operands.prefetch) {
      Index ahead = step * Index(e, operands.prefetchStride);
      LLVM::Prefetch::create(e, e.advance(operands.prefetch, e.getI8Type(), ahead), /*rw=*/0U,
                             /*hint=*/2U, /*cache=*/1U);
    }
    Values lhs(rows);
    for (int64_t turn = 0; turn < dot.unroll; ++turn) {
      auto rhs = llvm::map_to_vector(llvm::seq(registersPerRow), [&](int64_t index) {
        return loadRhs(index * dot.lanes, step * dot.unroll + turn);
      });
      for (int64_t row = 0; row < rows; ++row) {
        if (turn == 0)
          lhs[row] = loadLhs(row, stepInRun);
        Value repeated = e.make<vector::BitCastOp>(
            VectorType::get(dot.lanes * dot.depth, lhsElement),
            e.splat(e.make<vector::ExtractOp>(lhs[row], turn), dot.lanes));
        for (auto [sum, right] : llvm::zip(llvm::drop_begin(sums, row * registersPerRow), rhs))
          sum = dot.accumulate(e, sum, repeated, right);
      }
    }
    return sums;
  }

  Emitter &e;
  const Panels &panels;
  const Dot &dot;
  int64_t rows;
  const Dim &lhsStride;
  const Runs &runs;
  int64_t registersPerRow;
  Type lhsElement, rhsElement;
  TileOperands operands;
  Value runStart;
};

} // namespace

void codegen::callTileFunction(KernelEmitter &caller, FunctionLibrary &library, int64_t rows,
                               const TileOperands &operands) {
  const Kernel &kernel = caller.kernel;
  const Panels &panels = *kernel.panels;
  Values arguments = {operands.lhs, operands.panels, operands.steps, operands.sums};
  bool prefetches = operands.prefetch != nullptr;
  if (prefetches)
    arguments.append({operands.prefetch, operands.prefetchStride});
  std::string kind =
      llvm::formatv("tile_{0}_{1}x{2}", getElementName(panels.dot->getLhsType(caller.getContext())),
                    rows, panels.tile.panels * kPanelColumns);
  func::FuncOp &function =
      library.tiles[kind + formatDims({getRowStride(kernel), panels.depth, prefetches}) +
                    formatDims(kernel.lhsRuns.shape) + formatDims(kernel.lhsRuns.strides)];
  if (!function) {
    Emitter e(caller.getContext(), caller.getSizeTable(), ValueRange(arguments).getTypes(), {});
    TileEmitter(e, kernel, rows, prefetches).emit();
    function = library.add(e.finish({}), kind);
  }
  arguments.insert(arguments.begin(), caller.getSizeList());
  func::CallOp::create(caller, function, arguments);
}
