#include "Work.h"

#include "quantc/Dialect/Model.h"
#include "quantc/Interpreter/Functions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Kind = Kernel::Kind;

StringRef codegen::getKindName(const Kernel &kernel) {
  switch (kernel.kind) {
  case Kind::Map:
    return kernel.terms.size() == 1 && !kernel.terms.front().op ? "copy" : "map";
  case Kind::Rows:
    return "rows";
  case Kind::Reduction:
    return "reduction";
  case Kind::TopK:
    return "top_k";
  case Kind::Scatter:
    return "scatter";
  case Kind::Product:
    return "product";
  case Kind::Pack:
    return "pack";
  case Kind::Chain:
    return "chain";
  }
  llvm_unreachable("unknown kind of kernel");
}

static std::string describe(const Kernel &kernel) {
  const Kernel &head = kernel.stages.empty() ? kernel : kernel.stages.front();
  Operation *anchor = head.terms[head.anchor].op;
  std::string last = getNodeName(kernel.source), first = anchor ? getNodeName(anchor) : last;
  return getKindName(kernel).str() + ": " + first + (first == last ? "" : " to " + last);
}

Work Work::of(const Kernel &kernel) {
  Work work = {describe(kernel)};
  for (const Kernel &stage : kernel.stages.empty() ? ArrayRef(kernel) : ArrayRef(kernel.stages)) {
    Dim points = product(stage.shape), macs = 0;
    if (stage.kind == Kind::Product) {
      macs = points * stage.panels->depth * stage.panels->runs;
      Dim &total = stage.lhs.element.isF32() ? work.floatMacs : work.int8Macs;
      total = total + macs;
    }
    // About a cycle for each vector of a term, and for each four vectors of multiply-adds.
    Dim terms = points * static_cast<int64_t>(stage.terms.size());
    work.cycles = work.cycles + Dim::floorDiv(4 * terms + macs, int64_t{4} * kLanes);
  }
  return work;
}
