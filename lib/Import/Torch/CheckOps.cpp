// Operators that check something: a model's assertions, and the marks that the Python package puts
// into a trace wherever a tensor became a Python value. What follows a mark was recorded for the
// example's value alone.

#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

static Object require(Call &call, const Object &condition, const Twine &message) {
  if (failed(call.program.require(call.getLoc(), condition, message)))
    call.markFailed();
  return {};
}

static Object assertTruth(Call &call) {
  return require(call, call.get("self"), call.getString("message"));
}

static Object constrainRange(Call &call) {
  if (call.has("min"))
    call.requireAtLeast(call.getSize("size"), call.getSize("min"));
  if (call.has("max"))
    call.requireAtMost(call.getSize("size"), call.getSize("max"));
  return {};
}

/// Whether a value can differ between runs.
static bool varies(Value root) {
  SetVector<Value> values;
  values.insert(root);
  for (size_t next = 0; next < values.size(); ++next) {
    Operation *op = values[next].getDefiningOp();
    if (!op || op->getNumRegions() || hasOpenSize(op))
      return true;
    values.insert_range(op->getOperands());
  }
  return false;
}

static Object fixBranch(Call &call) {
  Expr truth = call["condition"].cast(call.getBuilder().getI1Type());
  std::string branch = "the branch at " + call.getString("place").str();
  if (call.getFlag("warns") && varies(truth))
    emitWarning(call.getLoc())
        << branch << " depends on tensor values, so a run fails unless it "
        << "goes as for the example; torch.cond or a script keeps both sides";
  return require(call, call.getFlag("holds") ? truth : equal(truth, 0),
                 branch + " goes another way than it did for the example");
}

static Object fixSize(Call &call) {
  std::optional<Dims> sizes = call.getBuilder().sizes.evaluate(call["size"]);
  if (!call.check(sizes && sizes->size() == 1, "expected a size"))
    return {};
  Dim size = call.getBuilder().update(sizes->front()), value = call.getSize("value");
  if (size.getConstant() && size == value)
    return {};
  StringRef place = call.getString("place");
  if (!call.check(!call.getBuilder().isLate(size),
                  place + " makes a Python number of a size that depends on tensor values, and a "
                          "trace would keep the example's; keep it a tensor, or script the model"))
    return {};
  std::string cause = "the trace holds only where " + size.getLabel() + " is " + value.str() +
                      ", since " + place.str() + " makes a Python number of that size";
  emitWarning(call.getLoc()) << cause
                             << "; keep it a tensor, as in (size + 2) // 3, or script the model";
  if (!size.getSymbol())
    return require(call, equal(call["size"], call["size"].with(call.sizeScalar(value))), cause);
  call.requireEqual(size, value);
  return {};
}

static Object fixValues(Call &call) {
  call.check(!varies(call["tensor"]),
             call.getString("place") + " takes the values out of a tensor, and a trace would keep "
                                       "the example's; keep it a tensor, or script the model");
  return {};
}

void torch_import::registerCheckOps(OperatorTable &table) {
  auto add = [&](StringRef names, StringRef signature, Object (*apply)(Call &)) {
    table.add(names, signature, apply, Sharing::Custom);
  };
  add("_assert_scalar _assert_async", "any self, str message=an assertion of the model fails",
      assertTruth);
  add("sym_constrain_range", "size size, size? min=None, size? max=None", constrainRange);
  add("sym_constrain_range_for_size", "size size, size? min=0, size? max=None", constrainRange);
  add("quantc::fix_branch", "Tensor condition, int holds, int warns, str place", fixBranch);
  add("quantc::fix_size", "Tensor size, int value, str place", fixSize);
  add("quantc::fix_values", "Tensor tensor, str place", fixValues);
  // Nothing is left to check: a split into an open number of pieces has been refused already.
  add("quantc::fix_pieces", "Shaped piece", [](Call &) { return Object(); });
}
