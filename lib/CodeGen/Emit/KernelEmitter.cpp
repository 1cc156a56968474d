#include "KernelEmitter.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {
/// The parameters of qc_kernel_t after the list of sizes.
enum Parameter : uint8_t { Arguments, Scratch, FirstTask, EndTask };
} // namespace

static SmallVector<Type> getParameterTypes(MLIRContext *context) {
  Type pointer = LLVM::LLVMPointerType::get(context), i64 = IntegerType::get(context, 64);
  return {pointer, pointer, i64, i64};
}

Dim codegen::countWantedTasks() {
  // With this many, a thread that finishes early can take over from another.
  constexpr int64_t kTasksPerThread = 4;
  return kTasksPerThread * getThreadCount() * Dim::min(getThreadCount() - 1, 1);
}

Dim codegen::evenOutTiles(const Dim &rows, int64_t most) {
  constexpr int64_t kLowest = 5, kHighest = 8;
  if (most < kLowest || most > kHighest)
    return most;
  return Dim::max(Dim::ceilDiv(rows, Dim::ceilDiv(rows, most)), 1);
}

Dim codegen::chooseChainRows(plan::ChainOp chain) {
  int64_t common = 1, lowest = INT64_MAX;
  chain.walk([&](plan::TiledProductOp op) {
    common = std::lcm(common, op.getTile().front());
    lowest = std::min(lowest, op.getTile().front());
  });
  int64_t mostTiles = llvm::divideCeilSigned(chain.getBlockRows(), common);
  if (mostTiles == 1)
    return common;
  // Two threads should get 10 and 9 of 19 rows, and not 12 and 7.
  Dim rows = chain.getRows().getValue();
  Dim tileRows = lowest == common && !rows.getConstant() ? evenOutTiles(rows, common) : common;
  Dim tiles = Dim::ceilDiv(chain.getMatrices().getValue() * rows,
                           Dim::max(countWantedTasks(), 1) * tileRows);
  return Dim::max(Dim::min(tiles, mostTiles), 1) * tileRows;
}

KernelEmitter::KernelEmitter(FunctionLibrary &library, Location loc, StringRef kind,
                             ValueRange buffers)
    : Emitter(library, loc, kind, getParameterTypes(loc.getContext()),
              IntegerType::get(loc.getContext(), 32)),
      buffers(buffers), status(makeVariable(getI32Type())) {}

EmittedKernel KernelEmitter::finishKernel() {
  emitted.function = finish(load(getI32Type(), status));
  return emitted;
}

Value KernelEmitter::makeVariable(Type type) {
  Value variable = allocate(type, 1);
  store(constant(type, 0), variable);
  return variable;
}

void KernelEmitter::forEachTask(ArrayRef<Dim> grid, function_ref<void(SmallVector<Index>)> body) {
  emitted.grid.assign(grid);
  if (product(grid) == 0)
    return;
  // A task may take less time than the divisions that would find its point. So only the first point
  // is found that way, and the others by counting.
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

void KernelEmitter::failIf(Value condition) {
  update(status, getI32Type(),
         [&](Value old) { return select(condition, constant(getI32Type(), 1), old); });
}

Value KernelEmitter::getScratch() { return getParameter(Scratch); }

Value KernelEmitter::getBuffer(Value buffer) {
  Value &pointer = pointers[buffer];
  if (!pointer) {
    Index position = size(llvm::find(buffers, buffer) - buffers.begin());
    pointer = atEntry([&] {
      return load(getPointerType(), advance(getParameter(Arguments), getI64Type(), position));
    });
  }
  return pointer;
}
