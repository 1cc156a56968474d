// Runs the ops of a function in order, through its branches and loops.

#ifndef QUANTC_LIB_INTERPRETER_EXECUTION_H
#define QUANTC_LIB_INTERPRETER_EXECUTION_H

#include "quantc/Interpreter/Interpreter.h"

namespace mlir::qc::interpreter {

/// What each `qc.state` of a generator holds between two runs. One that is absent holds zeros.
using StateValues = DenseMap<Operation *, Tensor>;

/// The arguments have the function's types at these sizes, which meet its early requirements.
llvm::Expected<SmallVector<Tensor>> execute(func::FuncOp function, ArrayRef<Tensor> arguments,
                                            SymbolValues symbols, StateValues &states);

} // namespace mlir::qc::interpreter

#endif
