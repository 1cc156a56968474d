// Brings the operands of a product into the forms that tiles read.

#include "Planner.h"
#include "WordSums.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Place = Buffer::Place;

static bool isConstant(const Dim &dim) { return dim.getConstant().has_value(); }

static SmallVector<int64_t> toConstants(ArrayRef<Dim> dims) {
  return llvm::map_to_vector(dims, [](const Dim &dim) { return evaluateDim(dim, {}); });
}

static bool isKnownNow(const Access &access, ArrayRef<Dim> shape) {
  return access.buffer->place == Place::Weights && isConstant(access.offset) &&
         llvm::all_of(shape, isConstant) && llvm::all_of(access.strides, isConstant);
}

static Tensor packNow(const Access &source, ArrayRef<Dim> shape, const Panels &panels) {
  SmallVector<int64_t> sizes = toConstants(shape), strides = toConstants(source.strides);
  ArrayRef<int64_t> batch = ArrayRef(sizes).drop_back(2);
  int64_t count = ShapedType::getNumElements(batch);
  int64_t elements = evaluateDim(panels.getMatrixElements(), {});
  Tensor packed(source.element, {count * elements});
  size_t depth = batch.size(), columns = depth + 1;
  for (int64_t matrix = 0; matrix < count; ++matrix) {
    int64_t start =
        linearize(delinearize(matrix, computeSuffixProduct(batch)), ArrayRef(strides).drop_back(2));
    panels.pack(source.buffer->data.copyStrided({sizes[columns], sizes[depth]},
                                                {strides[columns], strides[depth]},
                                                start + evaluateDim(source.offset, {})),
                packed, matrix * elements);
  }
  return packed;
}

/// `shape` ends in depth and columns. The result has a stride for each axis before those.
Access Planner::packRhs(Access source, Dims shape, const std::shared_ptr<const Panels> &panels) {
  Dims batch(ArrayRef(shape).drop_back(2)), dims = batch;
  dims.push_back(panels->getMatrixElements());
  auto rank = static_cast<int64_t>(batch.size());
  if (isKnownNow(source, shape))
    return placeInWeights(packNow(source, shape, *panels).reshape(toConstants(dims)))
        .spread(batch, rank, 0);

  Access packed = placeInArena(source.element, dims);
  Kernel kernel;
  kernel.kind = Kernel::Kind::Pack;
  kernel.panels = panels;
  kernel.shape = std::move(shape);
  kernel.terms.push_back({nullptr, {}, std::move(source)});
  kernel.result = packed.spread(batch, rank + 2, 0);
  addKernel(std::move(kernel));
  return packed.spread(batch, rank, 0);
}

/// Whether the op merges all axes from its result's last on, and leaves the others.
static bool mergesLastAxes(ReshapeOp op) {
  Dims from = getDims(op.getInput()), to = getDims(op);
  return from.size() > to.size() && std::equal(to.begin(), to.end() - 1, from.begin()) &&
         llvm::all_of(ArrayRef(from).drop_front(to.size() - 1), isConstant) && to.back() != 0;
}

Dim Planner::placeLhs(Kernel &kernel, const Product &product, const Dot &dot, bool allowsRuns) {
  // A row is read in whole steps. The excess meets the zeros that pad the panels.
  int64_t readSize = dot.depth * (kernel.bandStart.buffer ? dot.lanes : dot.unroll);
  auto canRead = [&](const Access &access, const Dim &length, const Dim &stride) {
    return (stride == 1 || length == 1) &&
           (access.buffer->allowsOverread() || length.divideExactly(readSize));
  };

  // The windows of a convolution are read where they lie, unless their runs are mostly padding.
  auto merge = product.lhs.getDefiningOp<ReshapeOp>();
  if (allowsRuns && merge && mergesLastAxes(merge)) {
    size_t rank = getRank(merge);
    Access rows = getHome(merge.getInput()), runs = rows;
    Dims shape(ArrayRef<Dim>(getDims(merge.getInput())).drop_front(rank - 1));
    runs.strides.erase(runs.strides.begin(), runs.strides.begin() + rank - 1);
    collapseAxes(shape, &runs, 0);
    if (shape.size() > 1 && canRead(rows, shape.back(), runs.strides.back()) &&
        evaluateDim(shape.back(), {}) >= 2 * dot.depth * dot.unroll) {
      Dim length = shape.pop_back_val();
      runs.strides.pop_back();
      rows.strides.truncate(rank);
      kernel.lhs = rows;
      kernel.lhsRuns = {shape, runs.strides};
      return length;
    }
  }
  kernel.lhs = getHome(product.lhs);
  if (!canRead(kernel.lhs, product.getDepth(), kernel.lhs.strides.back()))
    kernel.lhs = copyToArena(product.lhs);
  return product.getDepth();
}

void Planner::addStepPairs(Kernel &kernel) {
  const Panels &panels = *kernel.panels;
  // A band gathers the runs of a row into one.
  bool hasBand = kernel.bandStart.buffer;
  int64_t runSteps = evaluateDim(panels.getSteps(), {}) * (hasBand ? panels.runs : 1);
  if (std::optional<Tensor> pairs = findStepPairs(kernel.rhs.buffer->data, panels, runSteps,
                                                  hasBand ? kBandWidth : UINT8_MAX))
    kernel.stepPairs = placeInWeights(*pairs);
}

void Planner::addProductOperands(Kernel &kernel, const Product &product) {
  const Dot &dot = product.isInteger() ? target.integerDot : target.floatDot;
  if (product.lhsZeroPoint)
    kernel.bandStart = getHome(product.lhsZeroPoint);

  Access rhs = getHome(product.rhs);
  Dims rhsShape = getDims(product.rhs);
  if (isa<DenseOp>(product.op)) {
    std::swap(rhsShape[0], rhsShape[1]);
    std::swap(rhs.strides[0], rhs.strides[1]);
  }
  // A matrix that is repeated is packed once.
  for (auto [size, stride] : llvm::zip(MutableArrayRef(rhsShape).drop_back(2), rhs.strides))
    if (stride == 0)
      size = 1;

  bool isWide = getElementTypeOrSelf(product.getResult()).isInteger(64);
  Dim depth = placeLhs(kernel, product, dot, /*allowsRuns=*/!isWide && isKnownNow(rhs, rhsShape));
  kernel.lhs.strides.back() = 0;
  Dim columns = kernel.shape.back();
  kernel.kind = Kernel::Kind::Product;
  kernel.panels = std::make_shared<Panels>(
      dot, depth, evaluateDim(qc::product(kernel.lhsRuns.shape), {}), columns);
  kernel.rhs = packRhs(rhs, rhsShape, kernel.panels);
  kernel.rhs.strides.resize(kernel.shape.size(), 0);
  if (dot.words && !isWide && isKnownNow(rhs, rhsShape) &&
      qc::product(ArrayRef(rhsShape).drop_back(2)) == 1)
    addStepPairs(kernel);
}
