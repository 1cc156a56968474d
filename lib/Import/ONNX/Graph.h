// Nodes in an order that they can run in, with functions inlined.

#ifndef QUANTC_LIB_IMPORT_ONNX_GRAPH_H
#define QUANTC_LIB_IMPORT_ONNX_GRAPH_H

#include "OperatorTable.h"
#include "Sequences.h"

#include <onnx.pb.h>

namespace mlir::qc::onnx_import {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

std::optional<int64_t>
getStandardOpset(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto> &imports);

/// The named values of a graph, or of one call of a function.
struct Scope {
  explicit Scope(int64_t opset) : opset(opset) {}
  Scope(onnx::GraphProto &graph, int64_t opset);

  int64_t opset;
  /// A function's omitted input is null.
  llvm::StringMap<Value> values;
  /// Each is imported when it is first used.
  llvm::StringMap<onnx::TensorProto *> initializers;
  /// The scope around a branch or a loop's body.
  Scope *outer = nullptr;
  /// The attributes of the call, which nodes may refer to.
  llvm::StringMap<onnx::AttributeProto> attributes;
};

class GraphImporter {
public:
  GraphImporter(const onnx::ModelProto &proto, ModelState &model);

  /// Refuses too many nodes, or too deep ones, before any is imported.
  LogicalResult checkExtent(const onnx::GraphProto &graph);
  /// Reports every operator that is not supported. A branch is checked when it is imported.
  LogicalResult checkOperators(const onnx::GraphProto &graph, int64_t opset);
  FailureOr<SmallVector<Value>> importGraph(const onnx::GraphProto &graph, Scope &scope);

private:
  using Unsupported = std::map<std::string, SmallVector<std::string>>;

  const onnx::FunctionProto *findFunction(const onnx::NodeProto &node) const;
  LogicalResult countNodes(const Nodes &nodes, int depth, int64_t &count);
  void findUnsupported(const Nodes &nodes, int64_t opset, Unsupported &found);
  FailureOr<Value> lookUp(Location user, StringRef name, Scope &scope);
  LogicalResult importNodes(const Nodes &nodes, Scope &scope);
  LogicalResult importNode(const onnx::NodeProto &source, Scope &scope);
  FailureOr<SmallVector<Value>> importOperator(const onnx::NodeProto &source, Location loc,
                                               SmallVector<Value> inputs, Scope &scope);
  // These five are in ControlOps.cpp.
  bool keepsCondition(const onnx::GraphProto &body, Location loc, Scope &scope);
  LogicalResult importIf(Node &node, Scope &scope);
  LogicalResult importLoop(Node &node, Scope &scope);
  LogicalResult importScan(Node &node, Scope &scope);
  LogicalResult importSequenceMap(Node &node, Scope &scope);
  FailureOr<SmallVector<Value>> importCall(const onnx::NodeProto &call, Location loc,
                                           ArrayRef<Value> inputs, const Scope &caller);

  ModelState &model;
  Sequences sequences;
  std::map<std::string, const onnx::FunctionProto *> functions;
  DenseSet<const onnx::FunctionProto *> checkedFunctions;
  int64_t importedNodes = 0;
};

} // namespace mlir::qc::onnx_import

#endif
