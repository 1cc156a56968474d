#include "Object.h"

#include "quantc/Interpreter/HalfWeights.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

Type torch_import::getElementType(MLIRContext *context, int64_t dtype) {
  static const std::map<DType, StringRef> names = {
      {DType::UInt8, "u8"},   {DType::Int8, "i8"},     {DType::Int16, "i16"},
      {DType::Int32, "i32"},  {DType::Int64, "i64"},   {DType::Float32, "f32"},
      {DType::Bool, "bool"},  {DType::QInt8, "i8"},    {DType::QUInt8, "u8"},
      {DType::QInt32, "i32"}, {DType::UInt16, "u16"},  {DType::UInt32, "u32"},
      {DType::UInt64, "u64"}, {DType::Float16, "f16"}, {DType::BFloat16, "bf16"},
      {DType::Float64, "f64"}};
  auto found = llvm::isUInt<8>(dtype) ? names.find(static_cast<DType>(dtype)) : names.end();
  return found == names.end() ? Type() : parseElementName(context, found->second);
}

Object::~Object() {
  constexpr int kMaxDepth = 64;
  thread_local int depth = 0;
  thread_local std::vector<decltype(data)> postponed;
  if (depth == kMaxDepth) {
    postponed.push_back(std::move(data));
    return;
  }
  ++depth;
  data = {};
  while (depth == 1 && !postponed.empty()) {
    auto next = std::move(postponed.back());
    postponed.pop_back();
  }
  --depth;
}

Object::Object(Value tensor) : data(std::make_shared<Cell>(Cell{tensor})) {}

ArrayRef<Object> Object::getItems() const {
  return getShared<List>() ? ArrayRef(*getShared<List>()) : ArrayRef<Object>();
}

std::optional<int64_t> Object::getInt() const {
  if (const auto *truth = get<SymBool>())
    return truth->value.getConstant();
  return get<Dim>() ? get<Dim>()->getConstant() : std::nullopt;
}

std::optional<double> Object::getNumber() const {
  return get<double>() ? std::optional(*get<double>()) : std::optional<double>(getInt());
}

StringRef Object::describe() const {
  constexpr std::array kNames = {"None",     "int",  "float",  "bool",   "str",
                                 "function", "list", "object", "Tensor", "Tensor"};
  return kNames[data.index()];
}

Object Object::under(const Object &parent, StringRef name) const {
  Object member = *this;
  if (parent.path)
    member.path.emplace(*parent.path).push_back(name.str());
  return member;
}

/// Null unless the type is a float that is narrower than f32.
static const llvm::fltSemantics *getNarrowFloatFormat(int64_t dtype) {
  static const std::map<DType, const llvm::fltSemantics *> formats = {
      {DType::Float16, &APFloat::IEEEhalf()},
      {DType::BFloat16, &APFloat::BFloat()},
      {DType::Float8E5M2, &APFloat::Float8E5M2()},
      {DType::Float8E4M3FN, &APFloat::Float8E4M3FN()},
      {DType::Float8E5M2FNUZ, &APFloat::Float8E5M2FNUZ()},
      {DType::Float8E4M3FNUZ, &APFloat::Float8E4M3FNUZ()},
      {DType::Float8E8M0FNU, &APFloat::Float8E8M0FNU()}};
  auto found = llvm::isUInt<8>(dtype) ? formats.find(static_cast<DType>(dtype)) : formats.end();
  return found == formats.end() ? nullptr : found->second;
}

std::optional<Tensor> StoredTensor::load(Location loc) const {
  std::optional<Tensor> tensor = loadWeights(loc);
  return tensor ? std::optional(widenHalves(*tensor)) : std::nullopt;
}

std::optional<Tensor> StoredTensor::loadWeights(Location loc) const {
  auto refuse = [&](const Twine &problem) {
    emitError(loc) << "the tensor in '" << entry << "' " << problem;
    return std::nullopt;
  };
  const llvm::fltSemantics *format = getNarrowFloatFormat(dtype);
  Type element = getElementType(loc.getContext(), dtype);
  if (format && !element)
    element = IntegerType::get(loc.getContext(), APFloat::getSizeInBits(*format));
  if (!element)
    return refuse("has an element type that is not supported");
  auto isNegative = [](int64_t number) { return number < 0; };
  if (sizes.size() != strides.size() || llvm::any_of(sizes, isNegative) ||
      llvm::any_of(strides, isNegative) || offset < 0 || !fitsInMemory(sizes))
    return refuse("has an impossible shape");
  if (llvm::is_contained(sizes, 0))
    return Tensor(format ? Float32Type::get(loc.getContext()) : element, sizes);

  int64_t width = getByteWidth(element);
  std::optional<Archive::Bytes> bytes = archive->map(entry, width);
  if (!bytes)
    return std::nullopt;
  int64_t count = bytes->size / width;
  Dim last = offset;
  for (auto [size, stride] : llvm::zip(sizes, strides))
    last = last + Dim(size - 1) * stride;
  if ((last - count).isKnownNonNegative())
    return refuse("is larger than its storage");

  Tensor tensor(element, sizes, {bytes->data, bytes->data.get() + offset * width});
  if (tensor.getStrides() != strides)
    tensor = tensor.copyStrided(sizes, strides);
  if (element.isInteger(1) && !tensor.allOf([](double byte) { return byte <= 1; }))
    return refuse("has booleans other than 0 and 1");
  bool staysHalf = isHalf(element) && sizes.size() > 1 && tensor.size() >= kManyWeights;
  return format && !staysHalf ? widenFloats(tensor, *format) : tensor;
}
