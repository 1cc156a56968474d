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
  /// Earlier terms. A product has none, and a gather or scatter lacks its table.
  SmallVector<unsigned> operands;
  /// What a load reads, or a gather's table at index zero.
  Access access = {};
  /// From one position of a gather's table to the next.
  Dim tableStride = 0;
};

/// Two products of any weights with bytes up to this value cannot leave 16 bits; see Band.h.
inline constexpr int64_t kBandWidth = 128;

/// Where the contiguous stretches of one row of a product's left operand start.
struct Runs {
  Dims shape, strides;
};

/// One loop nest. Every access has a stride for each axis of `shape`.
struct Kernel {
  enum class Kind : uint8_t {
    /// Pointwise ops, and at most one gather.
    Map,
    /// A softmax or layer norm, with pointwise ops before and after.
    Rows,
    /// A reduction or a running sum, with pointwise ops before. `shape` is that of its input.
    Reduction,
    /// `shape` is that of the input.
    TopK,
    /// Changes the result, which starts as a copy. `shape` is that of the updates.
    Scatter,
    /// A product, with pointwise ops after. `shape` ends in rows and columns.
    Product,
    /// Copies the only term into panels. `shape` ends in depth and columns.
    Pack,
    /// Runs its stages in turn on each block of rows. `shape` is that of the first.
    Chain
  };

  SmallVector<Access *> getAccesses();
  bool endsInPointwiseOps() const {
    return kind == Kind::Map || kind == Kind::Rows || kind == Kind::Product;
  }

  Kind kind = Kind::Map;
  /// The op for which it was planned.
  Operation *source = nullptr;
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
  Runs lhsRuns;
  /// One byte, if the instruction could saturate on these weights.
  Access bandStart = {};
  /// From findStepPairs, if steps of this product can be added in 16 bits.
  Access stepPairs = {};
  /// Set for Product and Pack.
  std::shared_ptr<const Panels> panels;

  std::vector<Kernel> stages;
  /// Set for a chain and its stages.
  int64_t blockRows = 0;
};

struct Plan {
  std::deque<Buffer> buffers;
  std::vector<Kernel> kernels;
};

/// Rewrites each convolution as a product of windows or, if it is depthwise, as pointwise ops.
void lowerConvolutions(func::FuncOp function);

/// Rewrites each integer product to the operand types of the target's instruction, with zero points
/// corrected by other ops. A left zero point that remains is the start of a band.
void legalizeProducts(func::FuncOp function, const Target &target);

/// The ops whose results are never stored, since the kernels of their users compute them.
DenseSet<Operation *> findFusedOps(func::FuncOp function);

void chainKernels(Plan &plan);

/// The plan refers to the function's ops. Its products must be legal.
Plan planKernels(func::FuncOp function, const Target &target);

} // namespace mlir::qc::codegen

#endif
