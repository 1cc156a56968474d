// Einstein summation, as a chain of batched products.

#include "quantc/Builder/Compositions.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::compose;

namespace {

/// A tensor with a label for each axis. Axes under an ellipsis get small numbers, from the right.
struct Labeled {
  Value value;
  std::string labels;

  bool has(char label) const { return StringRef(labels).contains(label); }
  Dims getSizes(StringRef some) const {
    return llvm::map_to_vector<4>(some,
                                  [&](char label) { return getDims(value)[labels.find(label)]; });
  }
};

} // namespace

static std::string filter(StringRef labels, function_ref<bool(char)> keep) {
  std::string kept;
  llvm::copy_if(labels, std::back_inserter(kept), keep);
  return kept;
}

static std::string expandEllipsis(StringRef term, int64_t count) {
  auto [before, after] = term.split("...");
  std::string labels = before.str();
  for (; term.contains("...") && count > 0; --count)
    labels.push_back(static_cast<char>(count));
  return labels + after.str();
}

static Value arrange(Composer &c, const Labeled &x, StringRef order) {
  return permute(c, x.value, llvm::map_to_vector(order, [&](char each) {
                   return static_cast<int64_t>(x.labels.find(each));
                 }));
}

/// Takes diagonals where a label repeats, and sums the axes that nothing later needs.
static Labeled simplify(Composer &c, Labeled x, StringRef needed) {
  for (int64_t axis = llvm::size(x.labels) - 1; axis >= 0; --axis) {
    auto first = static_cast<int64_t>(x.labels.find(x.labels[axis]));
    Dim size = getDims(x.value)[axis];
    if (first != axis) {
      c.requireEqual(size, getDims(x.value)[first]);
      Value square = mergeAxes(c, moveAxis(c, x.value, axis, first + 1), first, first + 2);
      Expr diagonal = Expr(c, c.iota(size)) * Expr(c, c.sizeScalar(size + 1));
      x.value = c.create<GatherOp>(square, diagonal, first);
    } else if (!needed.contains(x.labels[axis])) {
      x.value = dropAxes(c, c.create<SumOp>(x.value, axis), axis);
    } else {
      continue;
    }
    x.labels.erase(axis, 1);
  }
  return x;
}

static Labeled contract(Composer &c, Labeled a, Labeled b, StringRef needed) {
  std::string batch =
      filter(a.labels, [&](char each) { return b.has(each) && needed.contains(each); });
  std::string depth = filter(a.labels, [&](char each) { return !needed.contains(each); });
  std::string rows = filter(a.labels, [&](char each) { return !b.has(each); });
  std::string columns = filter(b.labels, [&](char each) { return !a.has(each); });
  // The product broadcasts its batch axes, but not those that it sums over.
  Dims depths = c.join(a.getSizes(depth), b.getSizes(depth));
  for (Labeled *x : {&a, &b}) {
    Dims dims = getDims(x->value);
    for (auto [label, size] : llvm::zip(depth, depths))
      dims[x->labels.find(label)] = size;
    if (dims != getDims(x->value))
      x->value = broadcast(c, x->value, dims);
  }
  auto toMatrices = [&](const Labeled &x, const std::string &outer, const std::string &inner) {
    Dims dims = x.getSizes(batch);
    dims.append({product(x.getSizes(outer)), product(x.getSizes(inner))});
    return c.reshape(arrange(c, x, batch + outer + inner), dims);
  };
  Value lhs = toMatrices(a, rows, depth), rhs = toMatrices(b, depth, columns);
  // A product of one row and one column would fill only one lane of its tile.
  int64_t last = getRank(lhs) - 1;
  Value result =
      rows.empty() && columns.empty()
          ? reduce(Expr(c, lhs) * Expr(c, swapAxes(c, rhs, last - 1, last)), Combiner::Add, last)
          : matmul(c, lhs, rhs);
  Dims sizes = a.getSizes(rows);
  sizes.append(b.getSizes(columns));
  return {replaceAxes(c, result, getRank(result) - 2, getRank(result), sizes),
          batch + rows + columns};
}

Value compose::einsum(Composer &c, StringRef equation, ArrayRef<Value> operands) {
  std::string text = filter(equation, [](char each) { return each != ' '; });
  auto [inputText, outputText] = StringRef(text).split("->");
  auto terms = llvm::to_vector(llvm::split(inputText, ','));
  auto refuse = [&] {
    c.emitError() << "equation '" << equation << "' does not fit the operands";
    return operands.front();
  };
  if (terms.size() != operands.size())
    return refuse();

  SmallVector<Labeled> inputs;
  std::string all;
  int64_t unnamed = 0;
  for (auto [term, operand] : llvm::zip(terms, operands)) {
    std::string named = expandEllipsis(term, 0);
    int64_t rest = getRank(operand) - llvm::size(named);
    inputs.push_back({operand, expandEllipsis(term, rest)});
    if (!llvm::all_of(named, llvm::isAlpha) || llvm::size(inputs.back().labels) != getRank(operand))
      return refuse();
    unnamed = std::max(unnamed, rest);
    all += inputs.back().labels;
  }
  std::string implied =
      filter(all, [&](char each) { return llvm::isAlpha(each) && llvm::count(all, each) == 1; });
  llvm::sort(implied);
  std::string output =
      expandEllipsis(StringRef(text).contains("->") ? outputText.str() : "..." + implied, unnamed);

  auto neededAfter = [&](size_t index) {
    std::string needed = output;
    for (const Labeled &later : llvm::drop_begin(inputs, index + 1))
      needed += later.labels;
    return needed;
  };
  Labeled result = simplify(c, inputs.front(), neededAfter(0));
  for (size_t i = 1; i < inputs.size(); ++i)
    result =
        contract(c, result, simplify(c, inputs[i], result.labels + neededAfter(i)), neededAfter(i));
  if (!std::is_permutation(output.begin(), output.end(), result.labels.begin(),
                           result.labels.end()))
    return refuse();
  return arrange(c, result, output);
}
