#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;

Index RowLayout::getSegmentOffset(Emitter &e, const Index &segment) const {
  Index offset = e.size(0);
  for (auto [position, stride] : llvm::zip(e.delinearize(segment, segmentShape), segmentStrides))
    offset = offset + position * stride;
  return offset;
}
