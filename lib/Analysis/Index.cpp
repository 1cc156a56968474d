#include "quantc/Analysis/Index.h"

#include "quantc/Interpreter/SizeEvaluator.h"

using namespace mlir;
using namespace mlir::qc;

Dim qc::flatten(ArrayRef<Digit> position, SizeResolver resolve) {
  Dim flat = 0;
  for (const Digit &digit : position)
    flat = flat * (resolve ? resolve(digit.size) : digit.size) + digit.value;
  return flat;
}

/// Takes `0 / 0` to be 1, so that an empty axis can stay whole.
static std::optional<Dim> divide(const Dim &size, const Dim &divisor) {
  return size == divisor ? Dim(1) : size.divideExactly(divisor);
}

/// Hands the digits to the new axes, starting with the last of each.
std::optional<Index> qc::reshapeIndex(const Index &index, ArrayRef<Dim> sizes,
                                      SizeResolver resolve) {
  Position digits;
  for (const Position &position : index)
    llvm::copy_if(position, std::back_inserter(digits), [](const Digit &x) { return x.size != 1; });
  Index reshaped(sizes.size());
  for (auto [size, position] : llvm::reverse(llvm::zip_equal(sizes, reshaped))) {
    for (Dim missing = size; missing != 1;) {
      if (digits.empty())
        return std::nullopt;
      Digit last = digits.pop_back_val();
      if (std::optional<Dim> rest = divide(missing, last.size)) {
        position.insert(position.begin(), last);
        missing = *rest;
      } else if (std::optional<Dim> upper = divide(last.size, missing)) {
        Dim radix = resolve ? resolve(missing) : missing;
        digits.push_back({floorQuotient(last.value, radix), *upper});
        digits.push_back({floorRemainder(last.value, radix), missing});
      } else if (!digits.empty()) {
        digits.back() = {flatten({digits.back(), last}, resolve), digits.back().size * last.size};
      }
    }
  }
  return reshaped;
}
