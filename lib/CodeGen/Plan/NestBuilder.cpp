#include "NestBuilder.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

NestBuilder::NestBuilder(Location loc, ArrayRef<Dim> shape)
    : ImplicitLocOpBuilder(loc, loc.getContext()),
      nest(plan::NestOp::create(*this, DimsAttr::fromDims(getContext(), shape))) {
  createBlock(&nest->getRegion());
}

Access codegen::allocate(ImplicitLocOpBuilder &builder, Type element, ArrayRef<Dim> dims) {
  auto bytes = DimAttr::get(builder.getContext(), product(dims) * getByteWidth(element));
  return {plan::AllocOp::create(builder, bytes, IntegerAttr(), /*late=*/false), element,
          Layout::contiguous(dims)};
}

Access codegen::placeInWeights(ImplicitLocOpBuilder &builder, ElementsAttr value) {
  return {plan::WeightsOp::create(builder, value), value.getElementType(),
          Layout::contiguous(getDims(value.getType()))};
}

void codegen::copy(ImplicitLocOpBuilder &builder, ArrayRef<Dim> dims, const Access &from,
                   const Access &to) {
  NestBuilder nest(builder.getLoc(), dims);
  nest.store(nest.load(from), to);
  nest.finish(builder);
}

void codegen::eraseUnusedBuffers(plan::VariantOp variant) {
  variant.walk([](Operation *op) {
    if (op->getNumResults() == 1 && isa<plan::BufferType>(op->getResultTypes().front()) &&
        op->use_empty())
      op->erase();
  });
}
