// The view of an ONNX node that an operator's import function works with.

#ifndef QUANTC_LIB_IMPORT_ONNX_NODE_H
#define QUANTC_LIB_IMPORT_ONNX_NODE_H

#include "quantc/Builder/Compositions.h"
#include "quantc/Import/Import.h"
#include "llvm/ADT/StringSet.h"

namespace onnx {
class AttributeProto;
class GraphProto;
class NodeProto;
} // namespace onnx

namespace mlir::qc::onnx_import {

/// A matrix of integers, with a scale and an optional zero point for each block along one axis.
struct BlockedTensor {
  Value codes, scales, zeroPoints;
  int64_t axis, blockSize;
};

/// What the nodes of one model share.
struct ModelState {
  ModelState(ModuleOp module, SideFiles &sideFiles, Attempt &attempt)
      : builder(module, attempt), sideFiles(sideFiles) {}

  ModelBuilder builder;
  SideFiles &sideFiles;
  /// The bit width of each value of a 2- or 4-bit type. Here its elements take a byte each.
  DenseMap<Value, unsigned> narrowWidths;
  /// The weights of each DequantizeLinear in blocks, for a product or a lookup to keep packed.
  DenseMap<Value, BlockedTensor> blockedTensors;
  /// The ranks that the file declares for the main graph's values, or that follow from those.
  llvm::StringMap<int64_t> declaredRanks;
  /// The external data that the current node is the first to use.
  SmallVector<std::shared_ptr<llvm::MemoryBuffer>> newlyMapped;
  /// The number of random nodes so far that have no seed. Each uses its number in place of one.
  uint64_t randomNodes = 0;
};

/// Accessors report their own errors. One that cannot return failure gives its fallback.
class Node : public Composer {
public:
  /// An omitted optional input is null.
  Node(const onnx::NodeProto &proto, Location loc, SmallVector<Value> inputs, int64_t opset,
       ModelState &model);

  int64_t getOpset() const { return opset; }
  ModelState &getModel() { return model; }

  ArrayRef<Value> getInputs() const { return inputs; }
  /// Null if omitted. The operator table guarantees the required ones.
  Value getInput(size_t index) const { return index < inputs.size() ? inputs[index] : Value(); }
  Expr operator[](size_t index) { return {*this, getInput(index)}; }
  /// Replaces an input with the result of Composer::conform.
  LogicalResult conformInput(size_t index, ArrayRef<Dim> dims);
  /// The same for one axis.
  LogicalResult conformAxis(size_t index, int64_t axis, const Dim &size) {
    return conformInput(index, getDims(withSize(getInput(index), axis, size)));
  }

  /// An input's elements, which are late sizes where they depend on values.
  FailureOr<Dims> getSizes(size_t index);
  FailureOr<SmallVector<int64_t>> getConstantInts(size_t index);
  /// The same, for an input of one element.
  FailureOr<int64_t> getConstantInt(size_t index);
  /// An input's elements, which must be constant; empty if it is omitted.
  FailureOr<SmallVector<double>> getConstantNumbers(size_t index);
  /// A list that is an attribute before opset `since`, and an input from then on; empty if absent.
  FailureOr<Dims> getList(StringRef attribute, size_t index, int64_t since);
  /// The list `axes`, made non-negative and checked to be distinct.
  FailureOr<SmallVector<int64_t>> getAxes(size_t index, int64_t since, int64_t rank);

  bool hasAttr(StringRef name) const;
  int64_t getInt(StringRef name, int64_t fallback);
  bool getFlag(StringRef name, bool fallback = false) {
    return getInt(name, fallback ? 1 : 0) != 0;
  }
  float getFloat(StringRef name, float fallback);
  std::string getString(StringRef name, StringRef fallback);
  /// The position of a string attribute among its choices, of which the first is the default.
  size_t getChoice(StringRef name, ArrayRef<StringRef> choices);
  /// These are empty or null if the attribute is absent.
  SmallVector<int64_t> getInts(StringRef name);
  SmallVector<float> getFloats(StringRef name);
  SmallVector<std::string> getStrings(StringRef name);
  Value getTensor(StringRef name);
  /// Reports an error and returns null if the attribute is absent.
  const onnx::GraphProto *getGraph(StringRef name);
  /// Refuses an integer attribute unless it has its default.
  void requireDefault(StringRef name, int64_t fallback);
  /// The attribute `axis`, made non-negative.
  FailureOr<int64_t> getAxis(int64_t fallback, int64_t rank);
  /// The element type in which a TensorProto.DataType is computed.
  FailureOr<Type> getElementType(int64_t dataType);

  size_t getOutputCount() const { return outputs.size(); }
  bool wantsOutput(size_t index) const;
  /// The rank that the file declares for the first output. Files are often wrong, so a run must
  /// check it.
  std::optional<int64_t> getDeclaredRank() const;
  /// Always succeeds, so that an import function can end with it.
  LogicalResult setOutputs(ArrayRef<Value> values);
  LogicalResult setOutput(Value value) { return setOutputs(value); }
  ArrayRef<Value> getOutputs() const { return outputs; }

  /// Checks that all attributes were read and all outputs set.
  LogicalResult checkComplete();

private:
  const onnx::AttributeProto *takeAttr(StringRef name, int type);

  const onnx::NodeProto &proto;
  SmallVector<Value> inputs, outputs;
  int64_t opset;
  ModelState &model;
  llvm::StringSet<> readAttrs;
};

} // namespace mlir::qc::onnx_import

#endif
