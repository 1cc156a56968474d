// Shortens a table that has a row for each layer or port of a model.

#ifndef QUANTC_SUPPORT_NAMEGROUPS_H
#define QUANTC_SUPPORT_NAMEGROUPS_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"

#include <string>
#include <vector>

namespace mlir::qc {

struct NamedRow {
  std::string name;
  /// Stands for the rest of the row. Only rows that agree in it are grouped.
  std::string details = {};
};

struct NameGroup {
  /// The name and the number of rows, as in `layer.{0..11} (12 layers)`. One row has only its name.
  std::string describe(StringRef pluralNoun) const;

  /// The rows' name, with each number that varies written as a set: `layer.{0..11}.ffn.{0,2}`. A
  /// range with a step is `{0..20..4}`, as in the shell. A long set omits its middle, as `...`.
  std::string name;
  /// The indices of the rows, in ascending order.
  std::vector<size_t> rows;
};

/// Groups rows that have the same details, and names that differ only in their numbers. A group has
/// a row for each combination of its sets, except that an index which every name repeats counts
/// once. Fewer than four rows are not grouped, so each forms a group of its own. The groups are in
/// the order of their first rows.
std::vector<NameGroup> groupByName(ArrayRef<NamedRow> rows);

} // namespace mlir::qc

#endif
