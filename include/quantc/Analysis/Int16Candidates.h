// Which float products may run in 16-bit integers. Shapes and the graph decide, never a target.

#ifndef QUANTC_ANALYSIS_INT16CANDIDATES_H
#define QUANTC_ANALYSIS_INT16CANDIDATES_H

#include "quantc/Analysis/ValueKinds.h"

namespace mlir::qc {

class Int16Candidates {
public:
  explicit Int16Candidates(func::FuncOp function);

  /// Says why a float product should stay in float, or returns nothing.
  std::optional<StringRef> findObstacle(ProductOpInterface product) const;

private:
  bool attendsToCache(ProductOpInterface product) const;

  func::FuncOp function;
  DenseMap<Value, ValueKind> kinds;
  /// The values whose small elements count as much as their large ones.
  DenseSet<Value> logarithmSources, rootSources;
};

/// Gives a float product the `int16` attribute, with scales that mix no tokens.
void roundToInt16(ProductOpInterface product);

} // namespace mlir::qc

#endif
