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

Tile Geometry::chooseTile(const Dim &columns) const {
  int64_t likelyColumns = std::max<int64_t>(columns.getConstant().value_or(kUsualLength), 1);
  auto cost = [&](const Tile &candidate) {
    // With fewer than one load for two instructions, the loads are hidden.
    double loadsPerInstruction = static_cast<double>(candidate.rows + candidate.panels) /
                                 static_cast<double>(candidate.rows * candidate.panels);
    uint64_t padded = llvm::alignTo(likelyColumns, candidate.getColumns());
    return static_cast<double>(padded) * std::max(loadsPerInstruction, 0.5);
  };
  return *llvm::min_element(tiles, [&](const Tile &a, const Tile &b) { return cost(a) < cost(b); });
}

bool Geometry::hasTile(const Tile &tile) const {
  auto isIt = [&](const Tile &each) {
    return each.rows == tile.rows && each.panels == tile.panels;
  };
  return llvm::any_of(tiles, isIt) || (lhs == Lhs::F32 && isIt(getColumnTile()));
}

bool Panels::suitsColumnTile() const {
  constexpr int64_t kFewColumns = 4;
  int64_t count = columns.getConstant().value_or(0);
  return geometry->lhs == Geometry::Lhs::F32 && geometry->lanes > kFewColumns && count > 0 &&
         count <= kFewColumns && segmentLength.getConstant() >= geometry->lanes;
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
  // Arrays of bytes, since weights may lie in their file at any alignment.
  if (geometry->getElementBytes() == 1)
    copy(std::array<char, 1>());
  else
    copy(std::array<char, 4>());
}
