#include "quantc/Target/Panels.h"

#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

Type Geometry::getLhsType(MLIRContext *context) const {
  if (lhs == Lhs::F32)
    return Float32Type::get(context);
  return IntegerType::get(context, 8 * getElementBytes(),
                          lhs == Lhs::U8 ? IntegerType::Unsigned : IntegerType::Signless);
}

bool Panels::canLayLanesAlongRows() const {
  int64_t count = columns.getConstant().value_or(0);
  return geometry->lhs == Geometry::Lhs::F32 && count > 0 && count <= geometry->lanes &&
         segmentLength.getConstant() >= geometry->lanes;
}

void Panels::pack(const Tensor &source, int64_t offset, int64_t depthStride, int64_t columnStride,
                  Tensor &packed, int64_t start) const {
  int64_t length = evaluateDim(segmentLength, {}), width = evaluateDim(columns, {});
  int64_t paddedLength = evaluateDim(getIterations(), {}) * getIterationDepth();
  int64_t panelElements = evaluateDim(getPanelElements(), {}), tupleSize = geometry->tupleSize;
  auto copy = [&](auto element) {
    using Element = decltype(element);
    const auto *from = reinterpret_cast<const Element *>(source.getBytes().data()) + offset;
    auto *panel = reinterpret_cast<Element *>(packed.getMutableBytes().data()) + start;
    for (int64_t first = 0; first < width; first += kPanelColumns, panel += panelElements) {
      int64_t count = std::min(kPanelColumns, width - first);
      for (int64_t k = 0; k < segments * length; ++k) {
        int64_t position = k / length * paddedLength + k % length, member = position % tupleSize;
        Element *to = panel + (position - member) * kPanelColumns + member;
        for (int64_t column = 0; column < count; ++column)
          to[column * tupleSize] = from[k * depthStride + (first + column) * columnStride];
      }
    }
  };
  // The elements are copied as arrays of bytes, since a mapped file may hold them unaligned.
  int64_t bytes = getByteWidth(source.getElementType());
  if (bytes == 1)
    copy(std::array<char, 1>());
  else if (bytes == 2)
    copy(std::array<char, 2>());
  else
    copy(std::array<char, 4>());
}
