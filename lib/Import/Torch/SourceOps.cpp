// Operators that make a tensor from numbers and sizes.

#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

static Value getFill(Call &call, Type element) {
  if (call.name.contains("full") || call.name == "aten::scalar_tensor" ||
      call.name == "aten::tensor")
    return call.convertTo("value", element);
  return call.scalar(isHalf(element) ? call.getF32Type() : element,
                     call.name.contains("ones") ? 1 : 0);
}

static Object fillShape(Call &call) {
  bool isTyped = call.name == "aten::full" || call.name == "aten::tensor";
  Type own = isTyped ? call["value"].getElement() : Type();
  Type element = call.getDType(own && own.isInteger() ? own : call.getF32Type());
  return broadcast(call, getFill(call, element), call.getSizes("size"));
}

static Object fillNew(Call &call) {
  Type element = call.getDType(call.getCell("self").getType());
  return broadcast(call, getFill(call, element),
                   call.name.contains("new") ? call.getSizes("size") : getDims(call["self"]));
}

static Object countIntegers(Call &call) {
  Dim start = call.getSize("start");
  int64_t step = call.getInt("step");
  if (!call.check(step != 0, "the step is zero"))
    return {};
  Expr values(call, call.iota(Dim::countSteps(start, call.getSize("end"), step)));
  if (step != 1)
    values = values * values.with(call.sizeScalar(step));
  if (start != 0)
    values = values + values.with(call.sizeScalar(start));
  return convert(values, call.getDType(call.getI64Type()));
}

static Object countBySize(Call &call) {
  Dim start = call.getSize("start"), step = call.getSize("step");
  call.requireAtLeast(step, 1);
  call.requireAtLeast(call.getSize("end"), start);
  Expr steps(call, call.iota(Dim::floorDiv(call.getSize("end") - start - 1, step) + 1));
  steps = steps * steps.with(call.sizeScalar(step));
  return convert(steps + steps.with(call.sizeScalar(start)), call.getDType(call.getI64Type()));
}

/// Each list runs along an axis of its own, and is repeated along the others.
static Object makeGrids(Call &call) {
  SmallVector<Value> lists = call.getTensors("tensors");
  auto axes = llvm::to_vector(llvm::seq<int64_t>(llvm::size(lists)));
  if (call.getString("indexing") == "xy" && axes.size() > 1)
    std::swap(axes[0], axes[1]);
  Dims dims(lists.size());
  for (auto [list, axis] : llvm::zip(lists, axes))
    dims[axis] = product(getDims(list));
  List grids;
  for (auto [list, axis] : llvm::zip(lists, axes))
    grids.emplace_back(broadcast(call, alongAxis(call, list, axis, llvm::size(dims)), dims));
  return grids;
}

static Object countFloats(Call &call) {
  double start = call.getFloat("start"), step = call.getFloat("step");
  double count = std::ceil((call.getFloat("end") - start) / step);
  if (!call.check(count >= 0 && count <= kMaxElements, "expected a finite range"))
    return {};
  Type type = call.getDType(call.getF32Type());
  Expr steps =
      Expr(call, call.iota(std::llround(count))).cast(type.isF64() ? type : call.getF32Type());
  return convert(steps * step + start, type);
}

/// The ends are tensors, or floats that follow from sizes.
static Object countBetween(Call &call) {
  auto [start, end] = call.promote("start", "end");
  double step = call.getFloat("step");
  SizeEvaluator &sizes = call.getBuilder().sizes;
  std::optional<Dim> count =
      sizes.countSteps(start.getElement().isF64() ? end - start
                                                  : call.getAs("end", call.getF32Type()) -
                                                        call.getAs("start", call.getF32Type()),
                       step);
  if (!count && start.getElement().isInteger() && call.get("step").getInt() && step != 0)
    if (std::optional<Dims> span = call.readSizes((end - start).cast(call.getI64Type())))
      count = Dim::countSteps(0, product(*span), call.getInt("step"));
  if (!call.check(count.has_value(),
                  "expected ends that follow exactly from the sizes of the inputs, "
                  "and a step such as 2 or 0.25 that floats hold exactly"))
    return {};
  bool isWhole = start.getElement().isInteger() && call.get("step").getInt();
  Type type = call.getDType(isWhole ? start.getElement() : call.getF32Type());
  if (!isWhole)
    start = call.getAs("start", type.isF64() ? type : call.getF32Type());
  Expr steps = Expr(call, call.iota(*count)).cast(start.getElement());
  return convert(steps * step + start, type);
}

void torch_import::registerSourceOps(OperatorTable &table) {
  auto add = [&](StringRef names, StringRef signature, Object (*apply)(Call &)) {
    table.add(names, signature, apply, Sharing::Custom);
  };
  add("zeros ones empty", "size[] size, int? dtype=None", fillShape);
  add("full", "size[] size, Operand value, int? dtype=None", fillShape);
  add("scalar_tensor tensor", "Operand value, size[] size=[], int? dtype=None", fillShape);
  add("zeros_like ones_like empty_like zero", "Shaped self, int? dtype=None", fillNew);
  add("full_like", "Shaped self, Operand value, int? dtype=None", fillNew);
  add("new_zeros new_ones new_empty", "Shaped self, size[] size, int? dtype=None", fillNew);
  add("new_full", "Shaped self, size[] size, Operand value, int? dtype=None", fillNew);
  add("_shape_as_tensor", "Shaped self",
      [](Call &call) -> Object { return call.sizeList(getDims(call["self"])); });
  add("meshgrid", "Tensor[] tensors, str indexing=ij", makeGrids);
  add("arange", "size start, size end, int step=1, int? dtype=None", countIntegers);
  add("arange", "size start, size end, size step, int? dtype=None", countBySize);
  add("arange", "float start, float end, float step=1, int? dtype=None", countFloats);
  add("arange", "Operand start, Operand end, float step=1, int? dtype=None", countBetween);
  add("arange", "size end, size start=0, int step=1, int? dtype=None", countIntegers);
  add("arange", "float end, float start=0, float step=1, int? dtype=None", countFloats);
  add("arange", "Operand end, Operand start=0, float step=1, int? dtype=None", countBetween);
}
