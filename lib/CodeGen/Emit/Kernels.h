// The loops of each kind of kernel.

#ifndef QUANTC_LIB_CODEGEN_EMIT_KERNELS_H
#define QUANTC_LIB_CODEGEN_EMIT_KERNELS_H

#include "NestEmitter.h"
#include "quantc/Target/Multiplier.h"

namespace mlir::qc::codegen {

/// Emits a pointwise nest, which is one without an anchor.
void emitMap(NestEmitter &e);
/// Whether a few of a pointwise nest's loads and stores are transposed. emitMapInSquares then
/// emits it, and transposes those in registers.
bool suitsSquares(plan::NestOp nest);
void emitMapInSquares(NestEmitter &e);

/// Where each line of a depthwise window starts.
RowLayout getLineLayout(plan::DepthwiseOp op);
/// Whether a depthwise convolution has packed weights and a small window. emitSlidingWindow then
/// emits it pixel by pixel, in place of tiles.
bool suitsSlidingWindow(NestEmitter &e, plan::DepthwiseOp op);
void emitSlidingWindow(NestEmitter &e, plan::DepthwiseOp op);

void emitAnchor(NestEmitter &e, plan::SoftmaxOp op);
void emitAnchor(NestEmitter &e, plan::LayerNormOp op);
void emitAnchor(NestEmitter &e, plan::ReduceOp op);
void emitAnchor(NestEmitter &e, plan::RunningSumOp op);
void emitAnchor(NestEmitter &e, plan::TopKOp op);
void emitAnchor(NestEmitter &e, plan::FindOp op);
void emitAnchor(NestEmitter &e, plan::FindKeysOp op);
void emitAnchor(NestEmitter &e, plan::SuppressOp op);
void emitAnchor(NestEmitter &e, plan::ScatterOp op);
void emitAnchor(NestEmitter &e, plan::LinearAttentionOp op);
void emitAnchor(NestEmitter &e, plan::DepthwiseOp op);
void emitWinogradOfBytes(NestEmitter &e, plan::WinogradOp op);
void emitWinogradOfFloats(NestEmitter &e, plan::WinogradOp op);
inline void emitAnchor(NestEmitter &e, plan::WinogradOp op) {
  op.getType().getElementType().isF32() ? emitWinogradOfFloats(e, op) : emitWinogradOfBytes(e, op);
}
void emitAnchor(NestEmitter &e, plan::PackOp op);
void emitAnchor(NestEmitter &e, plan::TiledProductOp op);
void emitAnchor(NestEmitter &e, plan::PackRowsOp op);
void emitAnchor(NestEmitter &e, plan::RoundRowsOp op);

/// Each reports an error if the target's kernel cannot follow the op's schedule.
LogicalResult checkSchedule(plan::DepthwiseOp op, const Target &target);
LogicalResult checkSchedule(plan::WinogradOp op, const Target &target);
LogicalResult checkSchedule(plan::TiledProductOp op, const Target &target);

} // namespace mlir::qc::codegen

#endif
