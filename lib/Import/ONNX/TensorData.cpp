#include "TensorData.h"

#include "ExternalData.h"
#include "quantc/Interpreter/Interpreter.h"
#include "llvm/Support/MemoryBuffer.h"

#include <onnx.pb.h>

using namespace mlir;
using namespace mlir::qc;
using onnx::TensorProto;
using onnx_import::ModelState;

Type onnx_import::importElementType(Location loc, int64_t dataType) {
  Builder builder(loc.getContext());
  switch (dataType) {
  case TensorProto::FLOAT:
    return builder.getF32Type();
  case TensorProto::FLOAT16:
    return builder.getF16Type();
  case TensorProto::BFLOAT16:
    return builder.getBF16Type();
  case TensorProto::DOUBLE:
    return builder.getF64Type();
  case TensorProto::BOOL:
    return builder.getI1Type();
  case TensorProto::INT8:
    return builder.getI8Type();
  case TensorProto::INT16:
    return builder.getI16Type();
  case TensorProto::INT32:
    return builder.getI32Type();
  case TensorProto::INT64:
    return builder.getI64Type();
  case TensorProto::UINT8:
    return builder.getIntegerType(8, /*isSigned=*/false);
  case TensorProto::UINT16:
    return builder.getIntegerType(16, /*isSigned=*/false);
  case TensorProto::UINT32:
    return builder.getIntegerType(32, /*isSigned=*/false);
  case TensorProto::UINT64:
    return builder.getIntegerType(64, /*isSigned=*/false);
  default:
    std::string name = onnx::TensorProto_DataType_Name(static_cast<int>(dataType));
    emitError(loc)
        << "element type " << (name.empty() ? std::to_string(dataType) : name)
        << " is not supported; expected BOOL, a float of 16 to 64 bits or an integer of 8 to 64";
    return {};
  }
}

static std::optional<Tensor> importRawData(Location loc, RankedTensorType type,
                                           const std::shared_ptr<const char> &data, size_t bytes) {
  Type element = type.getElementType();
  int64_t expected = type.getNumElements() * getByteWidth(element);
  if (static_cast<int64_t>(bytes) != expected) {
    emitError(loc) << "the data has " << bytes << " bytes, but shape " << formatDims(getDims(type))
                   << " needs " << expected;
    return {};
  }
  Tensor tensor(element, type.getShape(), data);
  if (!element.isInteger(1) && llvm::isAddrAligned(llvm::Align(getByteWidth(element)), data.get()))
    return tensor;
  Tensor copy(element, type.getShape());
  llvm::transform(tensor.getBytes(), copy.getMutableBytes().begin(), [&](char byte) {
    return element.isInteger(1) ? static_cast<char>(byte != 0) : byte;
  });
  return copy;
}

template <typename Field>
static std::optional<Tensor> importTypedData(Location loc, RankedTensorType type,
                                             const Field &values) {
  if (values.size() != type.getNumElements()) {
    emitError(loc) << "the data has " << values.size() << " elements, but shape "
                   << formatDims(getDims(type)) << " needs " << type.getNumElements();
    return {};
  }
  Tensor tensor(type.getElementType(), type.getShape());
  for (int i = 0; i < values.size(); ++i) {
    if constexpr (std::is_same_v<typename Field::value_type, float>)
      tensor.setFloat(i, values[i]);
    else if constexpr (std::is_same_v<typename Field::value_type, double>)
      tensor.setReal(i, values[i]);
    else
      tensor.setInt(i, type.getElementType().isInteger(1) ? int64_t{values[i] != 0}
                                                          : static_cast<int64_t>(values[i]));
  }
  return tensor;
}

static std::optional<Tensor> importTensor(Location loc, TensorProto &proto, ModelState &model) {
  Type element = onnx_import::importElementType(loc, proto.data_type());
  if (!element)
    return {};
  Dims dims(proto.dims().begin(), proto.dims().end());
  auto type = getTensorType(dims, element);
  if (!type.hasStaticShape() || !fitsInMemory(type.getShape())) {
    emitError(loc) << "shape " << formatDims(dims) << " is negative or has more than "
                   << kMaxElements << " elements";
    return {};
  }

  if (proto.data_location() == TensorProto::EXTERNAL) {
    uint64_t bytes = type.getNumElements() * getByteWidth(element);
    std::shared_ptr<llvm::MemoryBuffer> file =
        onnx_import::mapExternalData(loc, proto, model.sideFiles, bytes);
    if (!file)
      return {};
    model.newlyMapped.push_back(file);
    return importRawData(loc, type, {file, file->getBufferStart()}, bytes);
  }
  if (proto.has_raw_data()) {
    std::shared_ptr<std::string> raw(proto.release_raw_data());
    return importRawData(loc, type, {raw, raw->data()}, raw->size());
  }
  if (element.isF32())
    return importTypedData(loc, type, proto.float_data());
  if (element.isF64())
    return importTypedData(loc, type, proto.double_data());
  if (element.isSignlessInteger(64))
    return importTypedData(loc, type, proto.int64_data());
  if (element.isUnsignedInteger(32) || element.isUnsignedInteger(64))
    return importTypedData(loc, type, proto.uint64_data());
  return importTypedData(loc, type, proto.int32_data());
}

std::pair<unsigned, Type> onnx_import::getNarrowType(MLIRContext *context, int64_t dataType) {
  // These types are newer than the linked protobuf classes.
  enum : uint8_t { kUInt4 = 21, kInt4 = 22, kUInt2 = 25, kInt2 = 26 };
  bool isSigned = dataType == kInt4 || dataType == kInt2;
  if (!isSigned && dataType != kUInt4 && dataType != kUInt2)
    return {};
  return {dataType <= kInt4 ? 4 : 2,
          IntegerType::get(context, 8, isSigned ? IntegerType::Signless : IntegerType::Unsigned)};
}

static std::optional<Tensor> importHalves(Location loc, TensorProto &proto, ModelState &model) {
  const llvm::fltSemantics &format =
      proto.data_type() == TensorProto::FLOAT16 ? APFloat::IEEEhalf() : APFloat::BFloat();
  proto.set_data_type(TensorProto::UINT16);
  std::optional<Tensor> bits = importTensor(loc, proto, model);
  return bits ? std::optional(widenFloats(*bits, format)) : std::nullopt;
}

static std::optional<Tensor> importPacked(Location loc, TensorProto &proto, ModelState &model,
                                          unsigned width, Type element) {
  SmallVector<int64_t> shape(proto.dims().begin(), proto.dims().end());
  if (llvm::any_of(shape, [](int64_t size) { return size < 0; }) || !fitsInMemory(shape)) {
    emitError(loc) << "the shape is negative or has more than " << kMaxElements << " elements";
    return {};
  }
  proto.set_data_type(TensorProto::UINT8);
  proto.clear_dims();
  proto.add_dims(llvm::divideCeilSigned(ShapedType::getNumElements(shape) * width, 8));
  std::optional<Tensor> bytes = importTensor(loc, proto, model);
  if (!bytes)
    return {};
  Tensor tensor(element, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    int64_t bits = bytes->getInt(i * width / 8) >> (i * width % 8) & ((1 << width) - 1);
    tensor.setInt(i, isUnsigned(element) ? bits : llvm::SignExtend64(bits, width));
  }
  return tensor;
}

Value onnx_import::importConstant(Location loc, TensorProto &proto, ModelState &model) {
  auto [width, byte] = getNarrowType(loc.getContext(), proto.data_type());
  std::optional<Tensor> tensor;
  if (width)
    tensor = importPacked(loc, proto, model, width, byte);
  else if (proto.data_type() == TensorProto::FLOAT16 || proto.data_type() == TensorProto::BFLOAT16)
    tensor = importHalves(loc, proto, model);
  else
    tensor = importTensor(loc, proto, model);
  if (!tensor)
    return {};
  // A region's initializer is imported once, though the region may be built several times.
  OpBuilder builder = model.builder;
  if (builder.getInsertionBlock() != &model.builder.function.front())
    builder.setInsertionPointToStart(&model.builder.function.front());
  Value constant = ConstantOp::create(builder, loc, tensor->toAttr());
  if (width)
    model.narrowWidths[constant] = width;
  return constant;
}
