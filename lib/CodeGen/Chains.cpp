// Finds the kernels between two products that work row by row, as in attention. Run together on a
// block of rows at a time, they need no buffer for all the scores.

#include "Plan.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Kind = Kernel::Kind;

/// Enough for each load of a panel to be shared, and few enough to stay in the cache.
static constexpr int64_t kMinBlockRows = 24;

static bool haveSameRows(const Kernel &a, const Kernel &b) {
  auto getRows = [](const Kernel &kernel) {
    ArrayRef<Dim> leading = ArrayRef(kernel.shape).drop_back();
    return std::pair(product(leading.drop_back()), leading.back());
  };
  return a.shape.size() >= 2 && b.shape.size() >= 2 && getRows(a) == getRows(b);
}

static bool worksRowByRow(const Kernel &kernel) {
  if (kernel.kind != Kind::Reduction)
    return kernel.endsInPointwiseOps() && kernel.result.buffer;
  Operation *op = kernel.terms.back().op;
  return op->hasTrait<Reduction>() && getAxis(op) == llvm::size(kernel.shape) - 1;
}

static Dim getResultLength(const Kernel &kernel) {
  return kernel.kind == Kind::Reduction ? 1 : kernel.shape.back();
}

/// Whether the kernel's n-th row meets the n-th stretch of `length` elements, and nothing else.
static bool followsRows(const Kernel &kernel, const Access &access, const Dim &length) {
  Dims dims = kernel.shape;
  dims.back() = length;
  Access expected = Access::contiguous(access.buffer, access.element, dims);
  for (size_t axis = 0; axis + 1 < dims.size(); ++axis)
    if (dims[axis] != 1 && access.strides[axis] != expected.strides[axis])
      return false;
  if (access.offset != 0)
    return false;
  if (&access == &kernel.lhs)
    return kernel.panels->runs == 1 && kernel.panels->depth == length;
  bool isTable = llvm::any_of(kernel.terms,
                              [&](const Term &term) { return term.op && &term.access == &access; });
  const Dim &stride = access.strides.back();
  return !isTable && &access != &kernel.rhs &&
         (length == 1 ? stride == 0 || kernel.shape.back() == 1 || &access == &kernel.result
                      : stride == 1 && kernel.shape.back() == length);
}

static bool fillsItsBufferByRows(const Kernel &kernel) {
  const Access &result = kernel.result;
  Dim length = getResultLength(kernel);
  Dim elements = product(ArrayRef(kernel.shape).drop_back()) * length;
  return !kernel.range && result.buffer->place == Buffer::Place::Arena &&
         result.buffer->bytes == elements * getByteWidth(result.element) &&
         followsRows(kernel, result, length);
}

namespace {

class ChainFinder {
public:
  explicit ChainFinder(Plan &plan) : plan(plan) {
    for (Kernel &kernel : plan.kernels)
      for (const Access *access : kernel.getAccesses())
        lastUser[access->buffer] = &kernel;
  }

  /// A chain takes the place of its last stage, so the kernels between its stages run before it.
  void run() {
    for (Kernel &first : plan.kernels) {
      if (taken.contains(&first) || first.kind != Kind::Product ||
          first.rhs.buffer->place == Buffer::Place::Weights)
        continue;
      if (SmallVector<Kernel *> stages = findStages(first); !stages.empty())
        *stages.back() = link(stages);
    }
    std::vector<Kernel> remaining;
    for (Kernel &kernel : plan.kernels)
      if (!taken.contains(&kernel))
        remaining.push_back(std::move(kernel));
    plan.kernels = std::move(remaining);
  }

private:
  /// Follows the results of `first` to the next product. Empty unless all go there row by row.
  SmallVector<Kernel *> findStages(Kernel &first) {
    SmallVector<Kernel *> stages;
    DenseMap<const Buffer *, Dim> rowLengths;
    for (Kernel &kernel : MutableArrayRef(&first, &plan.kernels.back() + 1)) {
      auto reads = llvm::filter_to_vector(kernel.getAccesses(), [&](const Access *access) {
        return rowLengths.contains(access->buffer);
      });
      if (reads.empty() && &kernel != &first)
        continue;
      if (taken.contains(&kernel) || !worksRowByRow(kernel) || !haveSameRows(kernel, first) ||
          !llvm::all_of(reads, [&](const Access *access) {
            return followsRows(kernel, *access, rowLengths.at(access->buffer));
          }))
        break;
      stages.push_back(&kernel);
      if (llvm::is_contained(reads, &kernel.lhs))
        return llvm::all_of(llvm::make_first_range(rowLengths),
                            [&](const Buffer *buffer) { return lastUser.at(buffer) <= &kernel; })
                   ? stages
                   : SmallVector<Kernel *>();
      if (!fillsItsBufferByRows(kernel))
        break;
      rowLengths[kernel.result.buffer] = getResultLength(kernel);
    }
    return {};
  }

  Kernel link(ArrayRef<Kernel *> stages) {
    int64_t tileRows = 1;
    for (const Kernel *stage : stages)
      if (stage->panels)
        tileRows = std::lcm(tileRows, stage->panels->tile.rows);

    Kernel chain;
    chain.kind = Kind::Chain;
    chain.shape = stages.front()->shape;
    chain.source = stages.back()->source;
    chain.blockRows = llvm::divideCeilSigned(kMinBlockRows, tileRows) * tileRows;
    DenseMap<const Buffer *, const Buffer *> blocks;
    for (Kernel *stage : stages.drop_back()) {
      Dim rowBytes = getResultLength(*stage) * getByteWidth(stage->result.element);
      blocks[stage->result.buffer] =
          &plan.buffers.emplace_back(Buffer{Buffer::Place::Block, 0, rowBytes});
      taken.insert(stage);
    }
    for (const Kernel *original : stages) {
      Kernel &stage = chain.stages.emplace_back(*original);
      stage.blockRows = chain.blockRows;
      for (Access *access : stage.getAccesses()) {
        if (const Buffer *block = blocks.lookup(access->buffer)) {
          access->buffer = block;
          std::fill(access->strides.begin(), access->strides.end() - 2, 0);
        }
      }
    }
    return chain;
  }

  Plan &plan;
  DenseMap<const Buffer *, const Kernel *> lastUser;
  DenseSet<const Kernel *> taken;
};

} // namespace

void codegen::chainKernels(Plan &plan) { ChainFinder(plan).run(); }
