#include "quantc/CodeGen/Support/ChoiceLog.h"

#include "mlir/IR/Remarks.h"
#include "quantc/Target/Target.h"
#include "llvm/Support/CommandLine.h"

#include <mutex>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

struct ChoiceLog::Counts {
  explicit Counts(StringRef pass) : pass(pass) {}

  ~Counts() {
    if (byChoice.empty())
      return;
    // A PassManager does not tell its passes whether statistics are wanted.
    llvm::cl::Option *flag = llvm::cl::getRegisteredOptions().lookup("mlir-pass-statistics");
    if (!flag || flag->getNumOccurrences() == 0)
      return;
    llvm::errs() << pass << "\n";
    for (const auto &[choice, count] : byChoice)
      llvm::errs() << llvm::formatv("  (S) {0,4} {1}\n", count, choice);
  }

  StringRef pass;
  std::mutex mutex;
  std::map<std::string, int64_t> byChoice;
};

ChoiceLog::ChoiceLog(StringRef pass) : counts(std::make_shared<Counts>(pass)) {}

void ChoiceLog::record(Operation *op, StringRef choice, const Twine &details,
                       const Twine &reason) const {
  std::scoped_lock lock(counts->mutex);
  ++counts->byChoice[choice.str()];
  auto options = remark::RemarkOpts::name(choice).category(counts->pass);
  for (Operation *owner = op; owner; owner = owner->getParentOp())
    if (auto target = owner->getAttrOfType<StringAttr>(kTargetAttr))
      options = options.function(target);
  if (auto entry = remark::passed(op->getLoc(), options))
    entry << remark::add("{0}", details.str()) << remark::reason("{0}", reason.str());
}
