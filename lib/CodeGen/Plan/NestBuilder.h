// Building buffers and nests.

#ifndef QUANTC_LIB_CODEGEN_PLAN_NESTBUILDER_H
#define QUANTC_LIB_CODEGEN_PLAN_NESTBUILDER_H

#include "quantc/CodeGen/Dialect/Ops.h"

namespace mlir::qc::codegen {

using plan::Access;

/// Fills a nest that is not yet in a block, so that what its body turns out to need can go first.
class NestBuilder : public ImplicitLocOpBuilder {
public:
  NestBuilder(Location loc, ArrayRef<Dim> shape);

  int64_t getRank() { return llvm::size(nest->getShape().getElements()); }
  Value view(const Access &access) { return plan::ViewOp::create(*this, access); }
  /// A view in which each point has the first element of `access`.
  Value viewStart(const Access &access) {
    return view(access.with(access.spread({}, getRank(), 0)));
  }
  Value load(const Access &access) { return plan::LoadOp::create(*this, view(access)); }
  void store(Value value, const Access &access) {
    plan::StoreOp::create(*this, value, view(access));
  }

  /// Puts the nest at the insertion point of `outer`.
  void finish(OpBuilder &outer) { outer.insert(nest.release()); }

private:
  OwningOpRef<plan::NestOp> nest;
};

/// A new buffer in the arena, in row-major order.
Access allocate(ImplicitLocOpBuilder &builder, Type element, ArrayRef<Dim> dims);
Access placeInWeights(ImplicitLocOpBuilder &builder, ElementsAttr value);
void copy(ImplicitLocOpBuilder &builder, ArrayRef<Dim> dims, const Access &from, const Access &to);

/// Erases the buffers that nothing uses.
void eraseUnusedBuffers(plan::VariantOp variant);

} // namespace mlir::qc::codegen

#endif
