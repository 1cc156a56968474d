// What all kernels share: their signature, their tasks, their buffers and their status.

#ifndef QUANTC_LIB_CODEGEN_EMIT_KERNELEMITTER_H
#define QUANTC_LIB_CODEGEN_EMIT_KERNELEMITTER_H

#include "quantc/CodeGen/Dialect/Ops.h"
#include "quantc/Emitter/Emitter.h"

namespace mlir::qc::codegen {

/// A function of type qc_kernel_t, and what its caller must know.
struct EmittedKernel {
  func::FuncOp function;
  /// The kernel has a task for each point of this shape.
  Dims grid;
  Dim scratchBytes;
};

class KernelEmitter : public Emitter {
public:
  /// The kernel's list of arguments holds `buffers`.
  KernelEmitter(FunctionLibrary &library, Location loc, StringRef kind, ValueRange buffers);
  EmittedKernel finishKernel();

  /// Emits the loop over this call's tasks, which are the points of `grid`.
  void forEachTask(ArrayRef<Dim> grid, function_ref<void(SmallVector<Index>)> body);
  /// The same, in runs of up to `most` tasks along the grid's last axis. The body takes the first
  /// point of a run, and its length.
  void forEachRun(ArrayRef<Dim> grid, const Dim &most,
                  function_ref<void(SmallVector<Index>, const Index &)> body);
  /// Emits the body for the first `count` of kLanes: once with a null mask, and once for fewer.
  void withFirstLanes(const Index &count, function_ref<void(Value mask)> body) {
    when(count.isEqual(kLanes), [&] { body(nullptr); }, [&] { body(firstLanes(count)); });
  }
  /// The calling thread's own memory.
  Value getScratch();
  void reserveScratch(const Dim &bytes) { emitted.scratchBytes = bytes; }
  /// The pointer for a buffer.
  Value getBuffer(Value buffer);
  /// The pointer that follows the buffers in the list of arguments, if the caller passes one.
  Value getLastArgument() { return getBuffer(Value()); }
  /// Lets the kernel go on, and fail when it ends.
  void failIf(Value condition);

  /// A variable on the stack that starts as zero. LLVM moves it to registers.
  Value makeVariable(Type type);
  void update(Value variable, Type type, function_ref<Value(Value)> change) {
    store(change(load(type, variable)), variable);
  }

private:
  SmallVector<Index> getPoint(ValueRange coordinates, ArrayRef<Dim> grid);
  /// The point `count` tasks later. All of those tasks differ only along the last axis.
  Values skipTasks(ArrayRef<Index> point, Index count, ArrayRef<Dim> grid);

  SmallVector<Value> buffers;
  DenseMap<Value, Value> pointers;
  EmittedKernel emitted;
  Value status;
};

} // namespace mlir::qc::codegen

#endif
