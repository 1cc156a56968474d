// Sequences of tensors. Each has a length that is known when the model is compiled, so it exists
// only in the importer, and its tensors are ordinary values of the function.

#ifndef QUANTC_LIB_IMPORT_ONNX_SEQUENCES_H
#define QUANTC_LIB_IMPORT_ONNX_SEQUENCES_H

#include "Node.h"

namespace mlir::qc::onnx_import {

/// Each tensor of a sequence has ops of its own, so a longer one would take too long to compile.
inline constexpr int64_t kMaxSequenceLength = 4096;

/// Whether the value is a handle from Sequences::create. No op may have one as an operand.
inline bool isSequence(Value value) { return value && isa<NoneType>(value.getType()); }

/// The tensors that a list of tensors and sequences holds, as a region takes and yields them.
struct Flattened {
  SmallVector<Value> tensors;
  /// One for each entry of the list. A tensor has none.
  SmallVector<std::optional<size_t>> lengths;
};

class Sequences {
public:
  /// A handle, which a graph's names can stand for as they do for a tensor.
  Value create(Location loc, ArrayRef<Value> tensors);
  SmallVector<Value> getTensors(Value sequence) const;

  Flattened flatten(ArrayRef<Value> values) const;
  /// The reverse. Tensors that the lengths leave over follow as they are.
  SmallVector<Value> regroup(Location loc, const Flattened &flat);

  /// Imports one of the operators on sequences, other than SequenceMap.
  LogicalResult import(StringRef name, Node &node);

private:
  Block handles;
  std::vector<SmallVector<Value>> contents;
};

/// Joins tensors along an axis that they get anew.
Value stackAlong(Composer &c, SmallVector<Value> tensors, int64_t axis);

} // namespace mlir::qc::onnx_import

#endif
