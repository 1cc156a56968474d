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
  for (Value *optional : {&operands.unitState, &operands.stepPairs})
    if (*optional)
      parameters.push_back(optional);
  return parameters;
}

// The registers of a matrix unit, for two blocks of rows and two panels.
static int64_t getSumRegister(int64_t block, int64_t panel) { return 2 * block + panel; }
static int64_t getLhsRegister(int64_t block) { return 4 + block; }
static int64_t getRhsRegister(int64_t panel) { return 6 + panel; }

MatrixRegisters::MatrixRegisters(KernelEmitter &e) : e(e), unit(e.kernel.panels->dot->matrixUnit) {
  if (!unit)
    return;
  state = e.allocate(e.getI8Type(), MatrixUnit::kStateBytes);
  currentHeight = e.allocate(e.getI64Type(), 1);
  e.store(e.size(0), currentHeight);
}

Value MatrixRegisters::prepare(const Index &height) {
  if (!unit)
    return {};
  Value current = e.load(e.getI64Type(), currentHeight);
  e.when(e.make<arith::CmpIOp>(arith::CmpIPredicate::ne, current, height), [&] {
    Values rows(MatrixUnit::kRegisters, e.size(MatrixUnit::kRows));
    for (int64_t block : {0, 1}) {
      Index left = (height + -block * MatrixUnit::kRows).min(MatrixUnit::kRows);
      rows[getLhsRegister(block)] = rows[getSumRegister(block, 0)] =
          rows[getSumRegister(block, 1)] = e.make<arith::MaxSIOp>(left, e.size(1));
    }
    unit->configure(e, state, rows);
    e.store(height, currentHeight);
  });
  return state;
}

void MatrixRegisters::release() {
  if (unit)
    unit->release(e);
}

namespace {

class TileEmitter {
public:
  TileEmitter(Emitter &e, const Panels &panels, int64_t rows, TileOperands given)
      : e(e), panels(panels), dot(*panels.dot), rows(rows),
        registersPerRow(panels.tile.panels * kPanelColumns / dot.lanes),
        lhsElement(getRegisterType(dot.getLhsType(e.getContext()))),
        rhsElement(lhsElement.isF32() ? lhsElement : e.getI8Type()),
        sumElement(lhsElement.isF32() ? lhsElement : e.getI32Type()), operands(std::move(given)) {
    for (auto [position, parameter] : llvm::enumerate(getParameters(operands)))
      *parameter = e.getParameter(position);
  }

  void emit() {
    if (dot.matrixUnit)
      return emitOnMatrixUnit(*dot.matrixUnit);
    auto type = VectorType::get(dot.lanes * dot.rows, sumElement);
    Values sums(llvm::divideCeil(rows, dot.rows) * registersPerRow, e.constant(type, 0));
    if (operands.stepPairs)
      sums = emitStretches(sums);
    else
      sums = forEachStep(sums, [&](const Index &stepInRun, const Index &step, ValueRange old) {
        return emitStep(stepInRun, step, old);
      });
    for (int64_t row : llvm::seq(rows)) {
      int64_t first = row % dot.rows * dot.lanes;
      for (int64_t index : llvm::seq(registersPerRow)) {
        Value sum = sums[row / dot.rows * registersPerRow + index];
        sum = e.make<vector::ShuffleOp>(sum, sum,
                                        llvm::to_vector(llvm::seq(first, first + dot.lanes)));
        e.store(sum, getSums(row, index * dot.lanes));
      }
    }
  }

private:
  Value getSums(int64_t row, int64_t column) {
    return e.advance(operands.sums, sumElement, e.size(row * registersPerRow * dot.lanes + column));
  }

  /// Passes the number of the run's first step.
  Values forEachRun(ValueRange initial, function_ref<Values(const Index &, ValueRange)> body) {
    return e.loop(e.size(0), e.size(product(operands.runs.shape)), 1, initial,
                  [&](const Index &run, ValueRange carried) {
                    runStart =
                        e.advance(operands.lhs, lhsElement, getRunOffset(e, operands.runs, run));
                    return body(run * Index(e, operands.steps), carried);
                  });
  }

  Values forEachStep(ValueRange initial,
                     function_ref<Values(const Index &, const Index &, ValueRange)> body) {
    return forEachRun(initial, [&](const Index &first, ValueRange carried) {
      return e.loop(
          e.size(0), {e, operands.steps}, 1, carried,
          [&](const Index &step, ValueRange old) { return body(step, first + step, old); });
    });
  }

  Value getLhs(int64_t row, const Index &step) {
    return e.advance(runStart, lhsElement, step * panels.getStepDepth() + operands.rowStride * row);
  }

  Value getRhs(int64_t column, const Index &group) {
    Index offset = group * (kPanelColumns * dot.depth) + panels.getColumnOffset(column);
    return e.advance(operands.panels, rhsElement, offset);
  }

  /// Walks the stretches of findStepPairs.
  Values emitStretches(ValueRange initial) {
    Index steps(e, operands.steps);
    return forEachRun(initial, [&](const Index &first, ValueRange carried) {
      return e.loopInLeaps(e.size(0), steps, carried, [&](const Index &start, ValueRange before) {
        Value pairs =
            e.load(e.getI8Type(), e.advance(operands.stepPairs, e.getI8Type(), first + start));
        Index single = start + Index(e, e.make<arith::ExtUIOp>(e.getI64Type(), pairs)) * 2;
        Values sums = e.loop(start, single, 2, before, [&](const Index &step, ValueRange old) {
          return emitPair(step, first + step, old);
        });
        // A loop of at most one turn.
        sums =
            e.loop(e.size(0), (steps - single).min(1), 1, sums, [&](const Index &, ValueRange old) {
              return emitStep(single, first + single, old);
            });
        return std::pair(single + 1, sums);
      });
    });
  }

  /// Widens the words of two steps once.
  Values emitPair(const Index &stepInRun, const Index &step, Values sums) {
    prefetch(step);
    std::array<Values, 2> rhs = {loadRhs(step), loadRhs(step + 1)};
    for (int64_t row : llvm::seq(rows)) {
      auto lhs = llvm::map_to_vector(llvm::seq<int64_t>(2), [&](int64_t turn) {
        Value group = loadLhs(row, stepInRun + turn);
        return spread(group, group, SmallVector<int64_t>(dot.lanes, 0));
      });
      for (int64_t index : llvm::seq(registersPerRow)) {
        Value first = dot.words->multiply(e, lhs[0], rhs[0][index]);
        // Sixteen registers are one too few. Only a volatile load is kept from being shared.
        if (index == registersPerRow - 1)
          rhs[1][index] =
              LLVM::LoadOp::create(e, getOperandType(), getRhs(index * dot.lanes, step + 1),
                                   /*alignment=*/1U, /*isVolatile=*/true);
        Value second = dot.words->multiply(e, lhs[1], rhs[1][index]);
        Value &sum = sums[row * registersPerRow + index];
        sum = dot.words->widen(e, sum, e.make<arith::AddIOp>(first, second));
      }
    }
    return sums;
  }

  void emitOnMatrixUnit(const MatrixUnit &unit) {
    auto forEachBlock = [&](function_ref<void(int64_t, int64_t)> body) {
      for (int64_t block : llvm::seq(rows / MatrixUnit::kRows))
        for (int64_t panel : llvm::seq(panels.tile.panels))
          body(block, panel);
    };
    Value state = operands.unitState;
    forEachBlock(
        [&](int64_t block, int64_t panel) { unit.zero(e, state, getSumRegister(block, panel)); });
    forEachStep({}, [&](const Index &stepInRun, const Index &step, ValueRange) {
      forEachBlock([&](int64_t block, int64_t panel) {
        if (panel == 0)
          unit.load(e, state, getLhsRegister(block),
                    {getLhs(block * MatrixUnit::kRows, stepInRun), e.size(operands.rowStride)});
        if (block == 0)
          unit.load(e, state, getRhsRegister(panel),
                    {getRhs(panel * kPanelColumns, step * dot.unroll),
                     e.size(kPanelColumns * dot.depth)});
        unit.accumulate(e, state, getSumRegister(block, panel), getLhsRegister(block),
                        getRhsRegister(panel));
      });
      return Values();
    });
    forEachBlock([&](int64_t block, int64_t panel) {
      unit.store(e, state, getSumRegister(block, panel),
                 {getSums(block * MatrixUnit::kRows, panel * kPanelColumns),
                  e.size(registersPerRow * dot.lanes * 4)});
    });
  }

  /// A vector with one lane for each group of elements that an instruction takes from the row.
  Value loadLhs(int64_t row, const Index &step) {
    Type group = lhsElement.isF32()
                     ? lhsElement
                     : e.getIntegerType(dot.depth * lhsElement.getIntOrFloatBitWidth());
    return e.load(VectorType::get(dot.unroll, group), getLhs(row, step));
  }

  VectorType getOperandType() const { return VectorType::get(dot.lanes * dot.depth, rhsElement); }

  /// The left operand of an instruction, from the lanes of two results of loadLhs.
  Value spread(Value first, Value second, ArrayRef<int64_t> lanes) {
    return e.make<vector::BitCastOp>(getOperandType(),
                                     e.make<vector::ShuffleOp>(first, second, lanes));
  }

  Values loadRhs(const Index &group) {
    return llvm::map_to_vector(llvm::seq(registersPerRow), [&](int64_t index) {
      return e.load(getOperandType(), getRhs(index * dot.lanes, group));
    });
  }

  void prefetch(const Index &step) {
    if (!operands.prefetch)
      return;
    Index ahead = step * Index(e, operands.prefetchStride);
    LLVM::Prefetch::create(e, e.advance(operands.prefetch, e.getI8Type(), ahead), /*rw=*/0U,
                           /*hint=*/2U, /*cache=*/1U);
  }

  Values emitStep(const Index &stepInRun, const Index &step, Values sums) {
    prefetch(step);
    Values lhs(rows);
    for (int64_t turn = 0; turn < dot.unroll; ++turn) {
      Values rhs = loadRhs(step * dot.unroll + turn);
      for (int64_t row = 0; row < rows; row += dot.rows) {
        // A row without a partner stands in for it.
        int64_t last = std::min(row + dot.rows, rows) - 1;
        for (int64_t each = row; turn == 0 && each <= last; ++each)
          lhs[each] = loadLhs(each, stepInRun);
        SmallVector<int64_t> lanes(dot.lanes, turn);
        if (dot.rows == 2)
          lanes.back() += dot.unroll;
        Value left = spread(lhs[row], lhs[last], lanes);
        for (auto [sum, right] :
             llvm::zip(llvm::drop_begin(sums, row / dot.rows * registersPerRow), rhs))
          sum = dot.accumulate(e, sum, left, right);
      }
    }
    return sums;
  }

  Emitter &e;
  const Panels &panels;
  const Dot &dot;
  int64_t rows;
  int64_t registersPerRow;
  Type lhsElement, rhsElement, sumElement;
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

void codegen::callTileFunction(KernelEmitter &caller, int64_t rows, TileOperands operands) {
  const Panels &panels = *caller.kernel.panels;
  Values arguments = llvm::to_vector(llvm::make_pointee_range(getParameters(operands)));
  std::string kind =
      llvm::formatv("tile_{0}_{1}x{2}", getElementName(panels.dot->getLhsType(caller.getContext())),
                    rows, panels.tile.panels * kPanelColumns);
  Dims layout = {operands.rowStride, panels.getPanelElements(), llvm::size(arguments)};
  func::FuncOp &function =
      caller.library.tiles[kind + formatDims(layout) + formatDims(operands.runs.shape) +
                           formatDims(operands.runs.strides)];
  if (!function) {
    Emitter e(caller.getContext(), caller.getSizeTable(), ValueRange(arguments).getTypes(), {});
    TileEmitter(e, panels, rows, operands).emit();
    function = caller.library.add(e.finish({}), kind);
  }
  arguments.insert(arguments.begin(), caller.getSizeList());
  func::CallOp::create(caller, function, arguments);
}
