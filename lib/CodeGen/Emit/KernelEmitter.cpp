#include "KernelEmitter.h"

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

SmallVector<Index> KernelEmitter::getPoint(ValueRange coordinates, ArrayRef<Dim> grid) {
  return llvm::map_to_vector(llvm::zip(coordinates, grid), [&](auto pair) {
    return std::get<1>(pair) == 1 ? size(0) : Index(*this, std::get<0>(pair));
  });
}

Emitter::Values KernelEmitter::skipTasks(ArrayRef<Index> point, Index count, ArrayRef<Dim> grid) {
  Values next(grid.size());
  for (size_t axis = grid.size(); axis-- > 0;) {
    Index moved = point[axis] + count;
    Value wraps = moved.isEqual(grid[axis]);
    next[axis] = select(wraps, size(0), moved);
    count = {*this, make<arith::ExtUIOp>(getI64Type(), wraps)};
  }
  return next;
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
         SmallVector<Index> point = getPoint(carried, grid);
         body(point);
         return skipTasks(point, size(1), grid);
       });
}

void KernelEmitter::forEachRun(ArrayRef<Dim> grid, const Dim &most,
                               function_ref<void(SmallVector<Index>, const Index &)> body) {
  if (grid.empty() || grid.back() == 1 || most == 1 || product(grid) == 0)
    return forEachTask(grid, [&](SmallVector<Index> point) { body(std::move(point), size(1)); });
  emitted.grid.assign(grid);
  Index first(*this, getParameter(FirstTask)), end(*this, getParameter(EndTask));
  loopWithVaryingStep(first, end, llvm::to_vector_of<Value>(delinearize(first, grid)),
                      [&](const Index &task, ValueRange carried) {
                        SmallVector<Index> point = getPoint(carried, grid);
                        Index count = (size(grid.back()) - point.back()).min(end - task).min(most);
                        body(point, count);
                        return std::pair(task + count, skipTasks(point, count, grid));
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
