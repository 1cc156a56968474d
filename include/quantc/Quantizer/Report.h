// A comparison as a web page that needs no other file, and runs no script.

#ifndef QUANTC_QUANTIZER_REPORT_H
#define QUANTC_QUANTIZER_REPORT_H

#include "quantc/Quantizer/Comparison.h"

namespace mlir::qc {

/// How many layers get advice.
inline constexpr size_t kWorstLayers = 5;

std::string makeReport(const Comparison &comparison, StringRef modelPath, StringRef referencePath);

} // namespace mlir::qc

#endif
