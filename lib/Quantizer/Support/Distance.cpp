#include "Support/Distance.h"

#include "quantc/Analysis/ValueKinds.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

void Distance::add(const Tensor &actual, const Tensor &expected) {
  if (auto type = dyn_cast<FloatType>(expected.getElementType()); type && type.getWidth() < 32)
    return add(widenFloats(actual, type.getFloatSemantics()),
               widenFloats(expected, type.getFloatSemantics()));
  const Tensor &longer = actual.size() > expected.size() ? actual : expected;
  double keptShare = static_cast<double>(std::min(actual.size(), expected.size())) /
                     static_cast<double>(std::max<int64_t>(longer.size(), 1));
  int64_t width =
      longer.size() / (longer.getRank() < 2 ? 1 : std::max<int64_t>(longer.getShape().front(), 1));
  for (int64_t start = 0; start < longer.size(); start += width) {
    Distance row;
    for (int64_t i : llvm::seq(start, start + width))
      if (double wanted = longer.getNumber(i); std::fabs(wanted) < kMaskMagnitude)
        row.add(actual.size() == expected.size() ? actual.getNumber(i) : keptShare * wanted,
                wanted);
    if (row.magnitude > 0) {
      row.rows = 1;
      row.rowSquares = std::fmin(row.difference / row.magnitude, 1);
    }
    add(row);
  }
}

void Distance::add(const Distance &other) {
  difference += other.difference;
  magnitude += other.magnitude;
  sum += other.sum;
  count += other.count;
  changed += other.changed;
  rows += other.rows;
  rowSquares += other.rowSquares;
}

double Distance::getWithFloorFrom(const Distance &all) const {
  Distance raised = *this;
  raised.magnitude = std::max(magnitude, all.magnitude / std::max(all.count, 1.0) * count);
  return raised.get();
}

double Distance::getCentered() const {
  // One value has no spread, and a few may have little by chance.
  constexpr double kLeastShare = 0.01;
  if (!(magnitude > 0))
    return get();
  return get() / std::sqrt(std::max(1 - sum * sum / count / magnitude, kLeastShare));
}

double Distance::get() const {
  if (std::isnan(difference))
    return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference / magnitude);
}
