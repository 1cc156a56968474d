// The activations that recurrent and fused operators name in an attribute.

#ifndef QUANTC_LIB_IMPORT_ONNX_NAMEDACTIVATIONS_H
#define QUANTC_LIB_IMPORT_ONNX_NAMEDACTIVATIONS_H

#include "Node.h"

namespace mlir::qc::onnx_import {

struct NamedActivation {
  /// Ignores case. Reports an unknown name.
  static FailureOr<NamedActivation> find(Node &node, StringRef name);

  Expr operator()(Expr x) const { return apply(x, parameters); }

  StringRef name;
  Expr (*apply)(Expr x, ArrayRef<float> parameters);
  /// The activation's parameters, in the order of its operator's attributes. They start as the
  /// defaults.
  SmallVector<float, 2> parameters = {};
};

} // namespace mlir::qc::onnx_import

#endif
