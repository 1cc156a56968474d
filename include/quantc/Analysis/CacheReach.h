// How far back runs read a cache, so that the runtime can give up its earlier positions.

#ifndef QUANTC_ANALYSIS_CACHEREACH_H
#define QUANTC_ANALYSIS_CACHEREACH_H

#include "quantc/Dialect/Generation.h"

namespace mlir::qc {

/// The attribute of a `plan.state_port` that has the cache's reach.
inline constexpr StringLiteral kReachAttr = "qc.reach";

/// The most positions before its own that any run reads of a cache. Returns nothing unless each way
/// in which the cache is read has been sliced to a window.
std::optional<int64_t> findReach(StateOp state);

} // namespace mlir::qc

#endif
