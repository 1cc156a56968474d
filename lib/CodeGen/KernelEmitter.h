// What all kinds of kernel share: their signature, their terms and their result.

#ifndef QUANTC_LIB_CODEGEN_KERNELEMITTER_H
#define QUANTC_LIB_CODEGEN_KERNELEMITTER_H

#include "Emitter.h"
#include "Work.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::qc::codegen {

/// The functions for one target. Layers that differ only in their weights share theirs.
class FunctionLibrary {
public:
  FunctionLibrary(ModuleOp module, const Target &target) : target(target), module(module) {}

  /// Returns an equal function if there is one, and otherwise adds this one under a new name.
  func::FuncOp add(OwningOpRef<func::FuncOp> function, StringRef kind);
  ArrayRef<func::FuncOp> getFunctions() const { return functions; }

  const Target &target;
  /// Tile functions by a description of their parameters, so that each is built once.
  llvm::StringMap<func::FuncOp> tiles;

private:
  ModuleOp module;
  SmallVector<func::FuncOp> functions;
};

/// How the runtime calls a kernel; see qc_step_t.
struct Step {
  func::FuncOp function;
  SmallVector<const Buffer *> arguments;
  /// Each point is a task.
  Dims grid;
  Dim scratchBytes;
  std::string failure;
  Work work;
};

/// One neighbouring point of a kernel's shape for each lane.
struct Points {
  SmallVector<Index> first;
  size_t laneAxis;
  /// Null if all lanes count.
  Value mask;
};

/// Builds a function of type qc_kernel_t.
class KernelEmitter : public Emitter {
public:
  KernelEmitter(MLIRContext *context, const Kernel &kernel, SizeTable &sizes,
                FunctionLibrary &library);
  Step finish(StringRef kind);

  /// Emits the loop over this call's tasks, which are the points of `grid`.
  void forEachTask(ArrayRef<Dim> grid, function_ref<void(SmallVector<Index>)> body);
  /// The calling thread's own memory.
  Value useScratch(const Dim &bytes);
  Value getBuffer(const Buffer *buffer);
  /// Lets the kernel go on, and fail when it ends.
  void failIf(Value condition, StringRef message);

  /// Coordinates that are left out at the end count as zero.
  Value getAddress(const Access &access, ArrayRef<Index> coordinates);
  Value read(const Access &access, const Points &points);
  void write(const Access &access, const Points &points, Value vector);
  void writeOne(const Access &access, ArrayRef<Index> coordinates, Value scalar);

  /// Reads the indices of a gather or scatter, and counts negative ones from `rows`. Returns them
  /// and the lanes that can be used. A bad index becomes zero, and fails the kernel.
  std::pair<Value, Value> readIndices(const Term &term, const Dim &rows, const Points &points);

  /// Computes a term. `anchor` is the anchor's value, if the caller has computed it.
  Value evaluate(unsigned term, const Points &points, Value anchor = {});
  /// Computes the last term, stores it and widens the range.
  void finishPoints(const Points &points, Value anchor = {});

  /// The lanes in which to compute the terms where there are enough points.
  int64_t getWidest() const;

  const Kernel &kernel;
  FunctionLibrary &library;

private:
  Value readLanes(const Access &access, Value address, const Dim &stride, Value mask);
  Value gatherLanes(const Access &access, Value address, Value offsets, Value mask);
  Value toStoredForm(const Access &access, Value vector);
  Value laneOffsets(const Dim &stride);
  Value evaluate(unsigned term, const Points &points, MutableArrayRef<Value> known);
  Value lookUp(const Term &gather, const Points &points);
  void update(Value variable, Type type, function_ref<Value(Value)> change);
  void publishRange();

  llvm::MapVector<const Buffer *, Value> buffers;
  Step step;
  /// Stack variables, which LLVM moves to registers.
  Value failed, lowest, highest;
};

void emitMap(KernelEmitter &e);
void emitRows(KernelEmitter &e);
void emitReduction(KernelEmitter &e);
void emitTopK(KernelEmitter &e);
void emitScatter(KernelEmitter &e);
void emitPack(KernelEmitter &e);
void emitProduct(KernelEmitter &e);
void emitChain(KernelEmitter &e);

/// Its one task needs no sizes, arguments or scratch.
Step emitBareLoop(MLIRContext *context, const Dot &dot, SizeTable &sizes, FunctionLibrary &library);

Step emitKernel(MLIRContext *context, const Kernel &kernel, SizeTable &sizes,
                FunctionLibrary &library);

} // namespace mlir::qc::codegen

#endif
