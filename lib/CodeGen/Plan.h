// A function as a list of kernels over buffers, for one target.

#ifndef QUANTC_LIB_CODEGEN_PLAN_H
#define QUANTC_LIB_CODEGEN_PLAN_H

#include "Access.h"
#include "Panels.h"
#include "quantc/Interpreter/Interpreter.h"

#include <deque>

namespace mlir::qc::codegen {

/// A value that a kernel has at each point of its shape.
struct Term {
  /// Null for a load.
  Operation *op;
  /// Earlier terms. A product has none, and a gather only its indices.
  SmallVector<unsigned> operands;
  /// What a load reads, or a gather's table at index zero.
  Access access = {};
  /// From one position of a gather's table to the next.
  Dim tableStride = 0;
};

/// One loop nest. Every access has a stride for each axis of `shape`.
struct Kernel {
  enum class Kind : uint8_t {
    /// Pointwise ops, and at most one gather.
    Map,
    /// A softmax or layer norm, with pointwise ops before and after.
    Rows,
    /// `shape` is that of the summed tensor.
    Sum,
    /// A product, with pointwise ops after. `shape` ends in rows and columns.
    Product,
    /// Copies the only term into panels. `shape` ends in depth and columns.
    Pack
  };

  SmallVector<Access *> getAccesses();

  Kind kind = Kind::Map;
  Dims shape;
  /// The last is the result.
  std::vector<Term> terms;
  /// The term that is neither pointwise nor a load, if there is one.
  unsigned anchor = 0;
  /// Has no buffer if only the range is wanted.
  Access result = {};
  /// Two floats that start as zeros and widen to the range of the results.
  const Buffer *range = nullptr;

  /// The starts of a product's rows, and of its packed matrices.
  Access lhs = {}, rhs = {};
  /// Set for Product and Pack.
  std::shared_ptr<const Panels> panels;
};

struct Plan {
  std::deque<Buffer> buffers;
  std::vector<Kernel> kernels;
};

/// Rewrites each integer product to the operand types of one of the target's instructions, with
/// zero points corrected by other ops.
void legalizeProducts(func::FuncOp function, const Target &target);

/// The ops whose results are never stored, since the kernels of their users compute them.
DenseSet<Operation *> findFusedOps(func::FuncOp function);

/// The plan refers to the function's ops. Its products must be legal.
Plan planKernels(func::FuncOp function, const Target &target, const SymbolValues &likelySizes);

} // namespace mlir::qc::codegen

#endif
