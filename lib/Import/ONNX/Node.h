// The view of an ONNX node that an operator's import function works with.

#ifndef QUANTC_LIB_IMPORT_ONNX_NODE_H
#define QUANTC_LIB_IMPORT_ONNX_NODE_H

#include "quantc/Import/Import.h"
#include "quantc/Interpreter/SizeEvaluator.h"
#include "llvm/ADT/StringSet.h"

namespace onnx {
class AttributeProto;
class NodeProto;
} // namespace onnx

namespace mlir::qc::onnx_import {

/// What the nodes of one graph share.
struct GraphState {
  func::FuncOp function;
  OpBuilder builder;
  int64_t opset;
  /// The folder that external data must lie in.
  std::string folder;
  SizeEvaluator sizes;
};

/// Accessors report their own errors. One that cannot return failure gives its fallback, and the
/// node fails when it is finished. Element types are left to the verifiers of the ops created.
class Node {
public:
  /// An omitted optional input is null.
  Node(onnx::NodeProto &proto, Location loc, SmallVector<Value> inputs, GraphState &graph);

  int64_t getOpset() const { return graph.opset; }
  Location getLoc() const { return loc; }
  OpBuilder &getBuilder() { return graph.builder; }
  /// Only a node's first error is shown.
  InFlightDiagnostic emitError();

  ArrayRef<Value> getInputs() const { return inputs; }
  /// Null if omitted. The operator table guarantees the required ones.
  Value getInput(size_t index) const { return index < inputs.size() ? inputs[index] : Value(); }
  /// An input's elements, which must follow from the sizes of the model's inputs.
  FailureOr<Dims> getSizes(size_t index);
  FailureOr<SmallVector<int64_t>> getConstantInts(size_t index);
  /// A list that is an attribute before opset `since`, and an input from then on; empty if absent.
  FailureOr<Dims> getList(StringRef attribute, size_t index, int64_t since);
  /// The list `axes`, made non-negative and checked to be distinct.
  FailureOr<SmallVector<int64_t>> getAxes(size_t index, int64_t since, int64_t rank);

  bool hasAttr(StringRef name) const;
  int64_t getInt(StringRef name, int64_t fallback);
  float getFloat(StringRef name, float fallback);
  std::string getString(StringRef name, StringRef fallback);
  /// These are empty or null if the attribute is absent.
  SmallVector<int64_t> getInts(StringRef name);
  SmallVector<float> getFloats(StringRef name);
  ElementsAttr getTensor(StringRef name);
  /// The attribute `axis`, made non-negative.
  FailureOr<int64_t> getAxis(int64_t fallback, int64_t rank);
  /// The element type for a TensorProto.DataType.
  FailureOr<Type> getElementType(int64_t dataType);

  template <typename Op, typename... Args>
  Value create(Args &&...args) {
    return Op::create(graph.builder, loc, std::forward<Args>(args)...);
  }
  /// Creates an elementwise op, and requires that its operands broadcast.
  template <typename Op, typename... Args>
  Value combine(Args... args) {
    Value result = create<Op>(args...);
    for (Value operand : result.getDefiningOp()->getOperands())
      requireBroadcast(getDims(operand), getDims(result));
    return result;
  }
  /// A constant of rank 0 with the element type of `like`.
  Value scalarLike(Value like, double value);
  /// An i64 tensor of rank 1, or of rank 0 for `sizeScalar`.
  Value sizeList(ArrayRef<Dim> sizes);
  Value sizeScalar(const Dim &size);
  Value iota(const Dim &count);

  /// Equal sizes become the same expression when the node is finished.
  void requireEqual(const Dim &lhs, const Dim &rhs);
  void requireBroadcast(ArrayRef<Dim> from, ArrayRef<Dim> to);
  void requireAtLeast(const Dim &size, const Dim &bound);

  size_t getOutputCount() const { return outputs.size(); }
  /// Always succeeds, so that an import function can end with it.
  LogicalResult setOutputs(ArrayRef<Value> values);
  ArrayRef<Value> getOutputs() const { return outputs; }

  /// Checks that all attributes were read and all outputs set, and verifies the new ops.
  LogicalResult finish();

private:
  onnx::AttributeProto *takeAttr(StringRef name, int type);
  FailureOr<int64_t> normalizeAxis(int64_t axis, int64_t rank);
  FailureOr<SmallVector<int64_t>> toConstants(FailureOr<Dims> sizes, const Twine &what);

  onnx::NodeProto &proto;
  Location loc;
  SmallVector<Value> inputs, outputs;
  GraphState &graph;
  Operation *lastEarlierOp;
  llvm::StringSet<> readAttrs;
  /// Pairs of sizes, flattened.
  Dims equalities;
  bool hasFailed = false;
};

} // namespace mlir::qc::onnx_import

#endif
