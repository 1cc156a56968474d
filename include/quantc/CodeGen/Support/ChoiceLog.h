// Shows what a pass chose, and why.

#ifndef QUANTC_CODEGEN_SUPPORT_CHOICELOG_H
#define QUANTC_CODEGEN_SUPPORT_CHOICELOG_H

#include "mlir/IR/Operation.h"

namespace mlir::qc::codegen {

/// Reports each choice as a remark, which `--remarks-filter=PASS` prints, and counts the choices
/// for `--mlir-pass-statistics`. A release build of LLVM compiles Pass::Statistic and LDBG to
/// nothing, so neither could serve.
///
/// Keep the log as a member of the pass. The copies that MLIR makes for its threads share their
/// counts, and the last copy to be destroyed prints them, just after MLIR's own heading.
class ChoiceLog {
public:
  /// `pass` is the pass's name on the command line.
  explicit ChoiceLog(StringRef pass);

  /// `choice` is one of a few fixed words. The remark shows `details` and `reason` with it.
  void record(Operation *op, StringRef choice, const Twine &details, const Twine &reason) const;

private:
  struct Counts;
  std::shared_ptr<Counts> counts;
};

} // namespace mlir::qc::codegen

#endif
