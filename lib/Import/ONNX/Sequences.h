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
  /// The length of each entry of the list that is a sequence, and nothing for a tensor.
  SmallVector<std::optional<size_t>> lengths;
};

class Sequences {
public:
  /// Returns a handle for the sequence, to which a graph can bind a name as it does to a tensor.
  Value create(Location loc, ArrayRef<Value> tensors);
  SmallVector<Value> getTensors(Value sequence) const;

  Flattened flatten(ArrayRef<Value> values) const;
  /// The inverse of `flatten`. Any tensors beyond those that the lengths cover are appended.
  SmallVector<Value> regroup(Location loc, const Flattened &flat);

  /// Imports one of the operators on sequences, other than SequenceMap.
  LogicalResult import(StringRef name, Node &node);

private:
  Block handles;
  std::vector<SmallVector<Value>> contents;
};

/// Stacks tensors along a new axis.
Value stackAlong(Composer &c, SmallVector<Value> tensors, int64_t axis);

} // namespace mlir::qc::onnx_import

#endif
