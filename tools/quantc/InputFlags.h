// The values of the flags that describe a model's inputs.

#ifndef QUANTC_TOOLS_QUANTC_INPUTFLAGS_H
#define QUANTC_TOOLS_QUANTC_INPUTFLAGS_H

#include "quantc/Import/Import.h"

namespace mlir::qc {

bool isIdentifier(StringRef text);

/// `NAME=N` or `NAME=MIN..MAX`.
std::optional<ShapeOptions::Range> parseRange(StringRef text);

/// `[NAME=]TYPE:SIZES`.
std::optional<ShapeOptions::Input> parseShape(StringRef text);

// These two read files, and report why they fail.

/// The type and sizes of an array. `flag` is its path, optionally after `NAME=`.
std::optional<ShapeOptions::Input> readExampleInput(StringRef flag);

/// `value` is a number, `true`, `false` or the path of an array.
std::optional<ShapeOptions::Fixed> readFixedInput(StringRef name, StringRef value);

} // namespace mlir::qc

#endif
