#include "quantc/Analysis/CostModel.h"

using namespace mlir;
using namespace mlir::qc;

static double getLonger(double a, double b) { return std::max(a, b); }

/// No count is negative in a run, though a Dim such as `height - 2` cannot prove that.
static Dim getLonger(const Dim &a, const Dim &b) { return b == 0 ? a : Dim::max(a, b); }

template <typename Count>
Count qc::estimateTime(const Work<Count> &work, const Rates &rates) {
  auto price = [](const Count &count, int64_t rate) { return count * static_cast<Count>(rate); };
  int64_t multiplyAdd =
      (work.isFloat ? rates.floatFactor : 1) * (work.isDepthwise ? rates.depthwiseFactor : 1);
  Count time = price(work.multiplyAdds, multiplyAdd);
  time = getLonger(time, price(work.operandLoads, rates.operandLoad));
  time = getLonger(time, price(work.weightBytes, rates.weightByte));
  return time + price(work.inputBytes, rates.inputByte) +
         price(work.pointwiseOps, rates.pointwiseOp);
}

template double qc::estimateTime(const Work<double> &, const Rates &);
template Dim qc::estimateTime(const Work<Dim> &, const Rates &);
