// What the operators of one PyTorch model share, whichever file it comes from.

#ifndef QUANTC_LIB_IMPORT_TORCH_PROGRAM_H
#define QUANTC_LIB_IMPORT_TORCH_PROGRAM_H

#include "Object.h"
#include "quantc/Import/Import.h"

namespace mlir::qc {
class BlockWeights;
} // namespace mlir::qc

namespace mlir::qc::torch_import {

struct Arguments {
  List positional;
  std::vector<std::pair<std::string, Object>> named = {};
};

class Program {
public:
  Program(ModuleOp module, Attempt &attempt) : builder(module, attempt) {}

  /// Applies an operator, named as in `aten::add`, at the source node that `label` names.
  FailureOr<Object> call(StringRef name, Arguments arguments, const Twine &label);
  static bool supports(StringRef name);

  /// An argument of the function, as a tensor of the running model.
  Object readInput(Value input);
  /// A tensor or a number as a tensor. State is read through qc.get_attr, and a number from there
  /// takes the type `element` if that is given. Returns null for other objects, or after an error.
  std::shared_ptr<Cell> toCell(Composer &c, const Object &object, Type element = {});
  /// The stored elements alone, also of a quantized tensor. Returns null after an error.
  Value readStored(Composer &c, const Object &stored);
  /// The value of a tensor that is a constant or comes straight from the state.
  std::optional<Tensor> peek(Value value) const;
  void writeState(Composer &c, const Path &path, Value value);

  /// Follows both sides of a branch, and returns the tensors of the one that a run takes. `follow`
  /// is told whether the condition holds.
  FailureOr<List> branch(Location loc, const Object &condition,
                         function_ref<FailureOr<List>(bool)> follow);
  /// Has each run check that a boolean holds, or a tensor of one element.
  LogicalResult require(Location loc, const Object &condition, const Twine &message);
  /// Notes a node at which PyTorch would stop, because floats and quantized tensors meet.
  void noteRefusal(Location loc, StringRef cause);

  /// Ends the function with the tensors in `result`, and adds the state that was read.
  LogicalResult finish(const Object &result);

  ModelBuilder builder;
  /// The roundings of Call::roundImplicitly. They are removed if PyTorch would refuse the graph.
  SmallVector<DequantizeOp> impliedRoundings;
  /// Python's floats are f32 constants here. These are their exact values, for tensors of f64.
  DenseMap<Value, double> doubles;
  /// Packed weights, by the stored tensors that they come from, and by the floats that they stand
  /// for.
  std::map<std::string, std::shared_ptr<BlockWeights>> packedByOperands;
  DenseMap<Value, const BlockWeights *> packedByFloats;
  /// Set while a float trace stands in for a quantized module.
  bool toleratesMixing = false;

private:
  Value readState(Composer &c, const Path &path, Attribute value, Type type);
  std::shared_ptr<Cell> readLiteral(Composer &c, const StoredTensor &stored);
  std::shared_ptr<Cell> readTensor(Composer &c, const Object &object);
  LogicalResult collectOutputs(const Object &result, const std::string &name,
                               std::vector<std::string> &names, SmallVector<Value> &values,
                               int depth);

  std::map<Path, Attribute> state;
  std::map<Path, std::shared_ptr<Cell>> stateCells;
  DenseMap<Value, Tensor> stateValues;
  std::vector<std::pair<Location, std::string>> refusals;
  int64_t calls = 0;
};

LogicalResult importExported(Program &program, const std::shared_ptr<Archive> &archive,
                             const ShapeOptions &shapes);
LogicalResult importScript(Program &program, const std::shared_ptr<Archive> &archive,
                           const ShapeOptions &shapes, const TorchOptions &options);

} // namespace mlir::qc::torch_import

#endif
