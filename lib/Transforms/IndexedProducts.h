// Finds products whose weights an index chooses, as in a mixture of experts.

#ifndef QUANTC_LIB_TRANSFORMS_INDEXEDPRODUCTS_H
#define QUANTC_LIB_TRANSFORMS_INDEXEDPRODUCTS_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::qc {

void addIndexedProductPatterns(RewritePatternSet &patterns);

} // namespace mlir::qc

#endif
