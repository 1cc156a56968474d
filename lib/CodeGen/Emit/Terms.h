// The form in which a reduction combines its terms.

#ifndef QUANTC_LIB_CODEGEN_EMIT_TERMS_H
#define QUANTC_LIB_CODEGEN_EMIT_TERMS_H

#include "quantc/Emitter/Emitter.h"

namespace mlir::qc::codegen {

/// A maximum or minimum of floats takes six instructions on x86, each waiting for the one before.
/// So its terms become keys, integers that are in the same order. Other terms stay as they are.
class Terms {
public:
  Terms(Emitter &e, Combiner combiner, Type element);

  Value encode(Value values) const;
  /// Takes a vector or a scalar.
  Value decode(Value keys) const;
  /// These two work on encoded terms.
  Value getNeutral() const;
  Value operator()(Value a, Value b) const;

private:
  Value flipNegatives(Value bits) const;
  Value getShift(Value keys) const;

  Emitter &e;
  Combiner combiner;
  Type element;
  bool hasKeys;
};

} // namespace mlir::qc::codegen

#endif
