// Plans branches, loops and late sizes.

#ifndef QUANTC_LIB_CODEGEN_PLAN_CONTROLFLOW_H
#define QUANTC_LIB_CODEGEN_PLAN_CONTROLFLOW_H

#include "Placement.h"

namespace mlir::qc::codegen {

/// A value leaves a region by an exchange of memory: the buffer that the region filled is swapped
/// with one from outside. So its size need not be known before, and nothing is copied.
class ControlFlow {
public:
  /// `buildBlock` plans all ops of a block but its terminator.
  ControlFlow(ImplicitLocOpBuilder &builder, Placement &placement,
              std::function<LogicalResult(Block &)> buildBlock)
      : builder(builder), placement(placement), buildBlock(std::move(buildBlock)) {}

  LogicalResult build(BindSizeOp op);
  LogicalResult build(IfOp op);
  LogicalResult build(LoopOp op);
  LogicalResult build(RaggedLoopOp op);
  LogicalResult build(func::ReturnOp op);

private:
  DimAttr attr(const Dim &dim) { return DimAttr::get(builder.getContext(), dim); }
  void readSize(const Dim &symbol, const Access &access, StringRef message = "");
  void setSizes(const SizeBindings &bindings, Operation *op);
  Dim makeCondition() { return Dim::symbol("#condition" + std::to_string(conditions++)); }
  Value allocateLate();
  void locateCapturedViews(Operation *loop);
  SmallVector<Value> takeBuffers(ValueRange values);
  void handOver(ValueRange values, ValueRange buffers);
  LogicalResult buildRegion(Region &from, Region &to, function_ref<void()> finish);

  ImplicitLocOpBuilder &builder;
  Placement &placement;
  std::function<LogicalResult(Block &)> buildBlock;
  unsigned conditions = 0;
};

} // namespace mlir::qc::codegen

#endif
