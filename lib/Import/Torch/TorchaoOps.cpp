// The operators that torchao's quantize_ leaves in a graph. Each block of a tensor has its own
// scale and zero point.

#include "Call.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;
using namespace mlir::qc::torch_import;

namespace {

/// The input's axes, split so that each either counts blocks or runs within one.
struct Blocks {
  explicit Blocks(Call &call) {
    Dims dims = getDims(call["input"]), sizes = call.getSizes("block_size");
    call.check(dims.size() == sizes.size(), "expected a block size for each axis");
    for (auto [size, block] : llvm::zip(dims, sizes)) {
      Dim count = block == size ? 1 : Dim::floorDiv(size, block);
      counts.push_back(count);
      if (block != size || size == 1) {
        areRuns &= count == 1 || innerAxes.empty();
        elements.push_back(count);
        parameters.push_back(count);
      }
      if (block != 1) {
        innerAxes.push_back(llvm::size(elements));
        elements.push_back(block);
        parameters.push_back(1);
      }
    }
  }

  /// A scale or a zero point, as floats that broadcast to `elements`.
  Expr align(Call &call, StringRef parameter) const {
    Expr values = call[parameter].cast(call.getF32Type());
    return values.with(
        call.reshape(values, product(getDims(values)) == 1 ? Dims() : Dims(parameters)));
  }

  Dims elements, parameters;
  /// How many blocks lie along each of the input's own axes.
  Dims counts;
  SmallVector<int64_t> innerAxes;
  /// Whether the elements of each block follow one another in memory.
  bool areRuns = true;
};

} // namespace

static std::pair<double, double> getLimits(Call &call) {
  Type integer = call.getDType({});
  if (!call.check(integer.isInteger(8) || integer.isInteger(16),
                  "expected an integer type of 8 or 16 bits"))
    return {0, 1};
  auto [lowest, highest] = std::pair<double, double>(getIntegerRange(integer));
  return {call.get("quant_min").getNumber().value_or(lowest),
          call.get("quant_max").getNumber().value_or(highest)};
}

static Object chooseParameters(Call &call) {
  Blocks blocks(call);
  auto [lowest, highest] = getLimits(call);
  call.declareFloat32("scale_dtype");
  Expr x(call, call.reshape(call.getReal("input"), blocks.elements));
  Expr low = min(reduce(x, Combiner::Min, blocks.innerAxes), 0);
  Expr high = max(reduce(x, Combiner::Max, blocks.innerAxes), 0);
  StringRef mapping = call.getString("mapping_type");
  bool isSymmetric = mapping != "ASYMMETRIC";
  Expr scale = (high - low) / (highest - lowest);
  if (mapping == "SYMMETRIC") {
    scale = max(-low, high) / ((highest - lowest) / 2);
  } else if (isSymmetric) {
    call.check(mapping == "SYMMETRIC_NO_CLIPPING_ERR", "the mapping '" + mapping + "' is unknown");
    Expr forLow = low / lowest, forHigh = high / highest;
    scale = select(forLow > forHigh, forLow, forHigh);
  }
  scale = max(scale, call.get("eps").getNumber().value_or(std::numeric_limits<float>::min()));
  Expr zeroPoint =
      isSymmetric
          ? x.with(broadcast(call, call.scalarLike(x, std::trunc((highest + lowest + 1) / 2)),
                             blocks.parameters))
          : min(max(lowest - (low / scale).apply<RoundOp>(), lowest), highest);
  Type integer = isSymmetric ? call.getF32Type() : call.getBuilder().getI32Type();
  if (call.has("zero_point_dtype"))
    integer = getElementType(call.getLoc().getContext(), call.getInt("zero_point_dtype"));
  if (!call.check(integer != nullptr, "the type of the zero point is not supported"))
    return {};
  auto shape = [&](Value values) {
    return call.getFlag("keepdim") ? call.reshape(values, blocks.counts)
                                   : dropAxes(call, values, blocks.innerAxes);
  };
  return List{shape(scale), shape(isHalf(integer) ? zeroPoint : zeroPoint.cast(integer))};
}

static Object quantize(Call &call) {
  Blocks blocks(call);
  auto [lowest, highest] = getLimits(call);
  Expr x(call, call.reshape(call.getReal("input"), blocks.elements));
  Expr steps = (x * (1 / blocks.align(call, "scale"))).apply<RoundOp>();
  if (call.has("zero_point"))
    steps = steps + blocks.align(call, "zero_point");
  return call.reshape(min(max(steps, lowest), highest).cast(call.getDType({})),
                      getDims(call["input"]));
}

/// Where it can, this is a qc.dequantize, which keeps weights in bytes and products in integers.
static Object dequantize(Call &call) {
  Blocks blocks(call);
  call.resultType = call.getF32Type();
  call.declareFloat32("output_dtype");
  Expr x = call["input"];
  Value zeroPoint = call.has("zero_point") ? call["zero_point"] : call.scalarLike(x, 0);
  if (blocks.areRuns && x.getElement().isInteger(8) &&
      getElementTypeOrSelf(zeroPoint) == x.getElement()) {
    auto flatten = [&](Value values) {
      Dim count = product(getDims(values));
      return call.reshape(values, count == 1 ? Dims() : Dims{count});
    };
    Dim count = product(blocks.counts);
    Value scale = flatten(call["scale"].cast(call.getF32Type()));
    if (count == 1)
      return call.create<DequantizeOp>(x, scale, flatten(zeroPoint));
    Value rows = replaceAxes(call, x, 0, getRank(x), {count, product(call.getSizes("block_size"))});
    return replaceAxes(call, call.create<DequantizeOp>(rows, scale, flatten(zeroPoint), 0), 0, 2,
                       getDims(x));
  }
  Expr steps(call, call.reshape(call.getReal("input"), blocks.elements));
  if (call.has("zero_point"))
    steps = steps - blocks.align(call, "zero_point");
  return call.reshape(steps * blocks.align(call, "scale"), getDims(x));
}

static Object multiplyBytes(Call &call) {
  Value lhs = call["self"], rhs = call["mat2"], lhsZeroPoint = call.scalarLike(lhs, 0);
  return matmulInteger(call, lhs, rhs, lhsZeroPoint, call.scalarLike(rhs, 0));
}

void torch_import::registerTorchaoOps(OperatorTable &table) {
  table.add("torchao::choose_qparams_affine",
            "Tensor input, str mapping_type, size[] block_size, int dtype, float? quant_min=None, "
            "float? quant_max=None, float? eps=None, int? scale_dtype=None, "
            "int? zero_point_dtype=None, int keepdim=0",
            chooseParameters);
  table.add("torchao::quantize_affine",
            "Tensor input, size[] block_size, Tensor scale, Tensor? zero_point, int dtype, "
            "float? quant_min=None, float? quant_max=None",
            quantize);
  table.add("torchao::dequantize_affine",
            "Tensor input, size[] block_size, Tensor scale, Tensor? zero_point, int input_dtype, "
            "float? quant_min=None, float? quant_max=None, int? output_dtype=None",
            dequantize);
  table.add("_int_mm", "Tensor self, Tensor mat2", multiplyBytes);
}
