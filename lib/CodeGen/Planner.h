// Gives each stored value a place, and builds the kernel that fills it.

#ifndef QUANTC_LIB_CODEGEN_PLANNER_H
#define QUANTC_LIB_CODEGEN_PLANNER_H

#include "Plan.h"

namespace mlir::qc::codegen {

class Planner {
public:
  Planner(func::FuncOp function, const Target &target)
      : function(function), target(target), fused(findFusedOps(function)) {}

  Plan run();

private:
  // Places, in Places.cpp.
  const Buffer *addBuffer(Buffer buffer) { return &plan.buffers.emplace_back(std::move(buffer)); }
  Access placeInWeights(const Tensor &data);
  Access placeInArena(Type element, ArrayRef<Dim> dims);
  Access placeOutput(OpOperand &returned);
  /// Where a kernel is to store the value. Asking again gives the same place.
  Access placeResult(Value value);
  Access choosePlace(Value value);
  /// The part of a pad's or concat's result that one of its inputs fills.
  Access getPart(OpOperand &input);
  /// Where a value can be read. A view that strides cannot express is copied when first needed.
  Access getHome(Value value);
  Access copyToArena(Value value);

  // Kernels, in Plan.cpp.
  void addKernel(Kernel kernel);
  void addCopy(ArrayRef<Dim> dims, const Access &from, const Access &to);
  const Buffer *addZeroedRange(ArrayRef<Operation *> rangeOps);
  void planOp(Operation *op);
  void planPart(OpOperand &input);
  void planBorders(PadOp op);
  void planScatter(ScatterOp op);
  void planComputation(Operation *root);
  unsigned addOpTerm(Kernel &kernel, Operation *op, DenseMap<Operation *, unsigned> &added);
  unsigned addGatherTerm(Kernel &kernel, GatherOp op, DenseMap<Operation *, unsigned> &added);

  // The operands of products, in ProductOperands.cpp.
  void addProductOperands(Kernel &kernel, const Product &product);
  /// Returns the length of a run.
  Dim placeLhs(Kernel &kernel, const Product &product, const Dot &dot, bool allowsRuns);
  void addStepPairs(Kernel &kernel);
  Access packRhs(Access source, Dims shape, const std::shared_ptr<const Panels> &panels);

  func::FuncOp function;
  const Target &target;
  DenseSet<Operation *> fused;
  DenseMap<Value, Access> homes;
  Operation *planned = nullptr;
  Plan plan;
};

} // namespace mlir::qc::codegen

#endif
