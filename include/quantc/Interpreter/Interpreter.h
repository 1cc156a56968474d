// The plain meaning of each op: the oracle for compiled code, and the constant folder.

#ifndef QUANTC_INTERPRETER_INTERPRETER_H
#define QUANTC_INTERPRETER_INTERPRETER_H

#include "quantc/Dialect/Model.h"
#include "quantc/Interpreter/Tensor.h"
#include "llvm/Support/Error.h"

namespace mlir::qc {

using SymbolValues = std::map<std::string, int64_t>;

/// The size that estimates assume for an open size other than the batch.
inline constexpr int64_t kUsualLength = 128;

/// Sizes to assume where one is needed for an estimate: 1 for a batch and 128 for any other, or
/// more if the model requires it.
SymbolValues guessSizes(func::FuncOp function);

/// `symbols` must hold every symbol in `dim`.
int64_t evaluateDim(const Dim &dim, const SymbolValues &symbols);

/// Evaluates an op that has one result.
llvm::Expected<Tensor> evaluateOp(Operation *op, ArrayRef<Tensor> operands,
                                  const SymbolValues &symbols = {});

/// Applies a pointwise op to operands that have the shape of `result`, which need not be the op's
/// own. False if the op has no case.
bool evaluatePointwise(Operation *op, ArrayRef<Tensor> operands, Tensor &result);

/// Holds each value's tensor until its last use.
class LiveTensors {
public:
  void define(Value value, const Tensor &tensor);
  /// Counts one use.
  Tensor consume(Value value);

  struct Entry {
    Tensor tensor;
    unsigned usesLeft;
  };
  /// The values that have uses left.
  const DenseMap<Value, Entry> &getEntries() const { return entries; }

private:
  DenseMap<Value, Entry> entries;
};

/// Returns the sizes that the inputs give, if they fit the function.
llvm::Expected<SymbolValues> checkInputs(func::FuncOp function, ArrayRef<Tensor> inputs);

/// Checks the inputs and runs a function that passed verifyModel. Its random operators draw from
/// `seed`, and stream 0. A generator first runs on its earlier tokens, to fill its states.
llvm::Expected<std::vector<Tensor>> evaluateFunction(func::FuncOp function, ArrayRef<Tensor> inputs,
                                                     uint64_t seed);

/// Whether the op can be evaluated from constant operands, without much growth in size.
bool isFoldable(Operation *op);

/// The value, if it follows from constants through foldable ops. Nothing is cached between calls:
/// every rewrite would have to invalidate that, and the chains of constants in models are short.
std::optional<Tensor> evaluateConstant(Value value);
/// The same, for a tensor of one element.
std::optional<double> evaluateScalar(Value value);

} // namespace mlir::qc

#endif
