// The model that `--generate` builds around a decoder.

#ifndef QUANTC_IMPORT_WRAPPERS_H
#define QUANTC_IMPORT_WRAPPERS_H

#include "quantc/Builder/Composer.h"
#include "quantc/Dialect/Generation.h"

namespace mlir::qc {

struct Decoder {
  /// Null if there is none.
  func::FuncOp encoder;
  /// For the first tokens, and for those after a past. Both may be the same.
  func::FuncOp first, later;
  /// The output that follows each input of the past, where the exporters' names do not tell.
  std::map<std::string, std::string> presents;
  int64_t contextLength;
  TokenRules rules;
};

/// A generator, which keeps the decoder's past as its state; see kContextAttr. It passes
/// verifyGenerator only once it has been simplified.
OwningOpRef<ModuleOp> buildGenerator(const Decoder &decoder);

} // namespace mlir::qc

#endif
