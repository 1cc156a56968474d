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
  for (Value *optional : {&operands.unitState, &operands.wordSteps})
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
    if (operands.wordSteps)
      return emitThroughWords(*dot.words);
    auto type = VectorType::get(dot.lanes * dot.rows, sumElement);
    Values sums(llvm::divideCeil(rows, dot.rows) * registersPerRow, e.constant(type, 0));
    sums = forEachStep(sums, [&](const Index &stepInRun, const Index &step, ValueRange old) {
      return emitStep(stepInRun, step, old, dot.accumulate);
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

  Values forEachStep(ValueRange initial,
                     function_ref<Values(const Index &, const Index &, ValueRange)> body) {
    Index steps(e, operands.steps), stride(e, operands.wordSteps ? operands.wordSteps : e.size(1));
    Index turns = steps / stride;
    auto emitRun = [&](const Index &run, ValueRange carried) {
      runStart = e.advance(operands.lhs, lhsElement, getRunOffset(e, operands.runs, run));
      return e.loop(e.size(0), turns, 1, carried, [&](const Index &turn, ValueRange old) {
        return body(turn * stride, run * steps + turn * stride, old);
      });
    };
    return e.loop(e.size(0), e.size(product(operands.runs.shape)), 1, initial, emitRun);
  }

  Value getLhs(int64_t row, const Index &step) {
    return e.advance(runStart, lhsElement, step * panels.getStepDepth() + operands.rowStride * row);
  }

  Value getRhs(int64_t column, const Index &group) {
    Index offset = group * (kPanelColumns * dot.depth) + panels.getColumnOffset(column);
    return e.advance(operands.panels, rhsElement, offset);
  }

  /// The words stay in registers, and the sums in memory.
  void emitThroughWords(const Dot::Words &halves) {
    auto type = VectorType::get(dot.lanes, sumElement);
    auto addresses = llvm::map_to_vector(llvm::seq(rows * registersPerRow), [&](int64_t index) {
      return getSums(0, index * dot.lanes);
    });
    // Unless the stores are volatile, LLVM moves the sums to registers and then has to spill them.
    auto store = [&](Value sum, Value address) {
      LLVM::StoreOp::create(e, sum, address, /*alignment=*/1U, /*isVolatile=*/true);
    };
    for (Value address : addresses)
      store(e.constant(type, 0), address);
    auto addWords = [&](ImplicitLocOpBuilder &, Value words, Value lhs, Value rhs) {
      Value next = halves.multiply(e, lhs, rhs);
      return words ? e.make<arith::AddIOp>(words, next) : next;
    };
    forEachStep({}, [&](const Index &stepInRun, const Index &step, ValueRange) {
      Values words = emitStep(stepInRun, step, Values(addresses.size()), addWords);
      words = e.loop(e.size(1), {e, operands.wordSteps}, 1, words,
                     [&](const Index &later, ValueRange old) {
                       return emitStep(stepInRun + later, step + later, old, addWords);
                     });
      for (auto [address, word] : llvm::zip(addresses, words))
        store(halves.widen(e, e.load(type, address), word), address);
      return Values();
    });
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

  Values emitStep(const Index &stepInRun, const Index &step, Values sums,
                  function_ref<Value(ImplicitLocOpBuilder &, Value, Value, Value)> accumulate) {
    if (operands.prefetch) {
      Index ahead = step * Index(e, operands.prefetchStride);
      LLVM::Prefetch::create(e, e.advance(operands.prefetch, e.getI8Type(), ahead), /*rw=*/0U,
                             /*hint=*/2U, /*cache=*/1U);
    }
    Values lhs(rows);
    auto type = VectorType::get(dot.lanes * dot.depth, rhsElement);
    for (int64_t turn = 0; turn < dot.unroll; ++turn) {
      auto rhs = llvm::map_to_vector(llvm::seq(registersPerRow), [&](int64_t index) {
        return e.load(type, getRhs(index * dot.lanes, step * dot.unroll + turn));
      });
      for (int64_t row = 0; row < rows; row += dot.rows) {
        // A row without a partner stands in for it.
        int64_t last = std::min(row + dot.rows, rows) - 1;
        for (int64_t each = row; turn == 0 && each <= last; ++each)
          lhs[each] = loadLhs(each, stepInRun);
        SmallVector<int64_t> lanes(dot.lanes, turn);
        if (dot.rows == 2)
          lanes.back() += dot.unroll;
        Value left =
            e.make<vector::BitCastOp>(type, e.make<vector::ShuffleOp>(lhs[row], lhs[last], lanes));
        for (auto [sum, right] :
             llvm::zip(llvm::drop_begin(sums, row / dot.rows * registersPerRow), rhs))
          sum = accumulate(e, sum, left, right);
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
