#include "TileFunction.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

using Values = Emitter::Values;

static SmallVector<Value *> getParameters(TileOperands &operands) {
  SmallVector<Value *> parameters = {&operands.lhs, &operands.panels, &operands.steps,
                                     &operands.sums};
  if (operands.prefetch)
    parameters.append({&operands.prefetch, &operands.prefetchStride});
  return parameters;
}

namespace {

class TileEmitter {
public:
  TileEmitter(Emitter &e, const Panels &panels, int64_t rows, TileOperands given)
      : e(e), panels(panels), dot(*panels.dot), rows(rows),
        registersPerRow(panels.tile.panels * kPanelColumns / dot.lanes),
        lhsElement(getRegisterType(dot.getLhsType(e.getContext()))),
        rhsElement(lhsElement.isF32() ? lhsElement : e.getI8Type()), operands(std::move(given)) {
    for (auto [position, parameter] : llvm::enumerate(getParameters(operands)))
      *parameter = e.getParameter(position);
  }

  void emit() {
    Type sumElement = lhsElement.isF32() ? lhsElement : e.getI32Type();
    auto type = VectorType::get(dot.lanes, sumElement);
    auto addresses = llvm::map_to_vector(llvm::seq(rows * registersPerRow), [&](int64_t index) {
      return e.advance(operands.sums, sumElement, e.size(index * dot.lanes));
    });
    Values sums = llvm::map_to_vector(addresses, [&](Value address) {
      return operands.accumulates ? e.load(type, address) : e.constant(type, 0);
    });
    sums = e.loop(e.size(0), e.size(product(operands.runs.shape)), 1, sums,
                  [&](const Index &run, ValueRange old) { return emitRun(run, old); });
    for (auto [sum, address] : llvm::zip(sums, addresses))
      e.store(sum, address);
  }

private:
  Values emitRun(const Index &run, ValueRange sums) {
    Index steps(e, operands.steps);
    runStart = e.advance(operands.lhs, lhsElement, getRunOffset(e, operands.runs, run));
    return e.loop(e.size(0), steps, 1, sums, [&](const Index &step, ValueRange old) {
      return emitStep(step, run * steps + step, old);
    });
  }

  /// A vector with one lane for each group of elements that an instruction takes from the row.
  Value loadLhs(int64_t row, const Index &step) {
    Type group = lhsElement.isF32()
                     ? lhsElement
                     : e.getIntegerType(dot.depth * lhsElement.getIntOrFloatBitWidth());
    Index offset = step * panels.getStepDepth() + operands.rowStride * row;
    return e.load(VectorType::get(dot.unroll, group), e.advance(runStart, lhsElement, offset));
  }

  Value loadRhs(int64_t column, const Index &group) {
    Index offset = group * (kPanelColumns * dot.depth) + panels.getColumnOffset(column);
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
  int64_t registersPerRow;
  Type lhsElement, rhsElement;
  TileOperands operands;
  Value runStart;
};

} // namespace

Index codegen::getRunOffset(Emitter &e, const Runs &runs, const Index &run) {
  Index offset = e.size(0);
  for (auto [position, stride] : llvm::zip(e.delinearize(run, runs.shape), runs.strides))
    offset = offset + position * stride;
  return offset;
}

void codegen::callTileFunction(KernelEmitter &caller, FunctionLibrary &library, int64_t rows,
                               TileOperands operands) {
  const Panels &panels = *caller.kernel.panels;
  Values arguments = llvm::to_vector(llvm::make_pointee_range(getParameters(operands)));
  std::string kind =
      llvm::formatv("tile_{0}_{1}x{2}", getElementName(panels.dot->getLhsType(caller.getContext())),
                    rows, panels.tile.panels * kPanelColumns);
  Dims layout = {operands.rowStride, panels.getPanelElements(), operands.accumulates,
                 llvm::size(arguments)};
  func::FuncOp &function =
      library.tiles[kind + formatDims(layout) + formatDims(operands.runs.shape) +
                    formatDims(operands.runs.strides)];
  if (!function) {
    Emitter e(caller.getContext(), caller.getSizeTable(), ValueRange(arguments).getTypes(), {});
    TileEmitter(e, panels, rows, operands).emit();
    function = library.add(e.finish({}), kind);
  }
  arguments.insert(arguments.begin(), caller.getSizeList());
  func::CallOp::create(caller, function, arguments);
}
