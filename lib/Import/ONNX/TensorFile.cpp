#include "quantc/Import/TensorFile.h"

#include "TensorData.h"
#include "llvm/Support/MemoryBuffer.h"

#include <onnx.pb.h>

using namespace mlir;
using namespace mlir::qc;

/// A list holds each element in the low bytes of its entry.
template <typename List>
static void appendElements(const List &list, size_t width, std::string &bytes) {
  for (auto entry : list)
    bytes.append(reinterpret_cast<const char *>(&entry), std::min(width, sizeof entry));
}

FailureOr<Tensor> qc::readOnnxTensor(Location loc, StringRef path) {
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return emitError(loc) << "cannot open '" << path << "': " << file.getError().message();
  StringRef content = (*file)->getBuffer();
  onnx::TensorProto proto;
  if (content.size() > INT_MAX ||
      !proto.ParseFromArray(content.data(), static_cast<int>(content.size())) ||
      !proto.has_data_type())
    return emitError(loc) << "'" << path << "' holds no ONNX tensor";
  Type element = onnx_import::importElementType(loc, proto.data_type());
  if (!element)
    return failure();

  int64_t width = getByteWidth(element);
  std::string &bytes = *proto.mutable_raw_data();
  appendElements(proto.float_data(), width, bytes);
  appendElements(proto.double_data(), width, bytes);
  appendElements(proto.int32_data(), width, bytes);
  appendElements(proto.int64_data(), width, bytes);
  appendElements(proto.uint64_data(), width, bytes);
  SmallVector<int64_t> shape(proto.dims().begin(), proto.dims().end());
  if (llvm::any_of(shape, [](int64_t size) { return size < 0; }) || !fitsInMemory(shape) ||
      ShapedType::getNumElements(shape) * width != llvm::size(bytes))
    return emitError(loc) << "the data in '" << path << "' does not fill its shape";
  Tensor tensor(element, shape);
  llvm::transform(bytes, tensor.getMutableBytes().begin(), [&](char byte) {
    return element.isInteger(1) ? static_cast<char>(byte != 0) : byte;
  });
  return tensor;
}
