// Sorts the rows of a product with indices by the matrix that they meet.

#ifndef QUANTC_LIB_CODEGEN_EMIT_ROWGROUPS_H
#define QUANTC_LIB_CODEGEN_EMIT_ROWGROUPS_H

#include "NestEmitter.h"

namespace mlir::qc::codegen {

/// A group is a row block whose rows all meet one matrix. With the indices 2, 0, 2, 2 and at most
/// two rows in a group, the groups are the rows {1}, {0, 2} and {3}, and matrix 1 is never read.
///
/// Each call of the kernel sorts for itself, in scratch memory. That takes a few steps for each row
/// and each matrix, where multiplying one row takes thousands.
class RowGroups {
public:
  struct Group {
    /// `first` counts sorted rows.
    Index matrix, first, rows;
  };

  /// Emits the sorting. Each row of the left operand has `rowBytes`, a multiple of 4.
  RowGroups(NestEmitter &e, plan::TiledProductOp op, const Dim &rowBytes);

  /// The most groups, and the most rows in one, that any indices can give.
  Dim getMostGroups() const { return Dim::min(rows, Dim::floorDiv(rows, limit) + matrices); }
  Dim getMostRows() const { return Dim::min(rows, limit); }
  /// The rows of a group if all matrices are chosen equally often.
  Dim getUsualRows() const { return Dim::min(Dim::ceilDiv(rows, matrices), limit); }
  /// The scratch memory that this class uses, from its start on. It is whole cache lines.
  Dim getScratchBytes() const { return copiesOffset + getMostRows() * copyBytes; }

  /// Emits the body unless there are too few groups to have one of this number.
  void withGroup(const Index &number, function_ref<void(const Group &)> body);
  /// A row's coordinates in the nest.
  SmallVector<Index> locateRow(const Group &group, const Index &row);

  /// Copies the group's rows next to each other, since a microkernel needs them evenly spaced.
  void copyRows(const Group &group);
  Value getCopy(const Index &row);
  Dim getCopyBytes() const { return copyBytes; }

private:
  /// Scratch memory starts with these lists of i64.
  enum List : uint8_t { NextPlaces, SortedRows, Matrices, FirstRows, RowCounts, ListCount };

  Dim getOffset(List list) const;
  Value locate(List list, const Index &position);
  Index load(List list, const Index &position);
  void forEachRow(function_ref<void(const Index &row, const Index &matrix)> body);
  Value sort();

  NestEmitter &e;
  plan::TiledProductOp op;
  Dims rowShape;
  Dim rows, rowBytes, copyBytes;
  int64_t matrices, limit;
  Dim copiesOffset;
  Value groupCount;
};

} // namespace mlir::qc::codegen

#endif
