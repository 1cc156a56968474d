#include "quantc/Support/NameGroups.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <map>
#include <set>

using namespace mlir;
using namespace mlir::qc;

static constexpr size_t kMinGroupSize = 4, kMinRangeLength = 3;
/// A set is abridged if it takes more than this many numbers and ranges.
static constexpr size_t kMaxListed = 8;

using NumberSet = std::set<uint64_t>;

namespace {

/// The names `texts[0] + a + texts[1] + b + ...`, for each `a` in `numbers[0]`, each `b` in
/// `numbers[1]`, and so on.
struct NamePattern {
  std::vector<std::string> texts = {""};
  std::vector<NumberSet> numbers;
  std::vector<size_t> rows;
};

} // namespace

static NamePattern parseName(StringRef name) {
  NamePattern pattern;
  while (!name.empty()) {
    StringRef part = name.take_while(llvm::isDigit);
    if (part.empty())
      part = name.take_until(llvm::isDigit);
    name = name.drop_front(part.size());
    // Digits with leading zeros stay text, since they would be printed back without those.
    if (uint64_t number = 0; !part.getAsInteger(10, number) && llvm::utostr(number) == part) {
      pattern.numbers.push_back({number});
      pattern.texts.emplace_back();
    } else {
      pattern.texts.back() += part;
    }
  }
  return pattern;
}

/// Merges the patterns that differ only in their numbers at `position`. They all have equal texts.
static std::vector<NamePattern> mergeAt(std::vector<NamePattern> patterns, size_t position) {
  // A name may repeat an index, as in `layers.3/layers.3.0`. Those positions vary together.
  auto varying = llvm::filter_to_vector(llvm::seq(patterns.front().numbers.size()), [&](size_t at) {
    return llvm::all_of(patterns, [&](const NamePattern &each) {
      return each.numbers[at] == each.numbers[position];
    });
  });
  std::map<std::vector<NumberSet>, size_t> indexByOtherNumbers;
  std::vector<NamePattern> merged;
  for (NamePattern &pattern : patterns) {
    std::vector<NumberSet> others = pattern.numbers;
    for (size_t at : varying)
      others[at].clear();
    auto [entry, isNew] = indexByOtherNumbers.try_emplace(std::move(others), merged.size());
    if (isNew) {
      merged.push_back(std::move(pattern));
      continue;
    }
    NamePattern &first = merged[entry->second];
    for (size_t at : varying)
      first.numbers[at].merge(pattern.numbers[at]);
    llvm::append_range(first.rows, pattern.rows);
  }
  return merged;
}

static std::string formatSet(const NumberSet &set) {
  std::vector<uint64_t> numbers(set.begin(), set.end());
  std::vector<std::string> items;
  for (ArrayRef<uint64_t> rest = numbers; !rest.empty();) {
    uint64_t step = rest.size() > 1 ? rest[1] - rest[0] : 1;
    size_t length = 1;
    while (length < rest.size() && rest[length] - rest[length - 1] == step)
      ++length;
    items.push_back(llvm::utostr(rest.front()));
    if (length < kMinRangeLength)
      length = 1;
    else
      items.back() +=
          ".." + llvm::utostr(rest[length - 1]) + (step == 1 ? "" : ".." + llvm::utostr(step));
    rest = rest.drop_front(length);
  }
  if (items.size() > kMaxListed)
    items = {items[0], items[1], items[2], "...", items.back()};
  return numbers.size() == 1 ? items.front() : "{" + llvm::join(items, ",") + "}";
}

static std::string formatPattern(const NamePattern &pattern) {
  std::string name = pattern.texts.front();
  for (auto [numbers, text] : llvm::zip(pattern.numbers, llvm::drop_begin(pattern.texts)))
    name += formatSet(numbers) + text;
  return name;
}

std::vector<NameGroup> qc::groupByName(ArrayRef<NamedRow> rows) {
  std::map<std::pair<StringRef, std::vector<std::string>>, std::vector<NamePattern>> families;
  for (auto [index, row] : llvm::enumerate(rows)) {
    NamePattern pattern = parseName(row.name);
    pattern.rows = {index};
    std::vector<NamePattern> &family = families[{row.details, pattern.texts}];
    // A name without numbers can only recur unchanged, and mergeAt would never see it.
    if (pattern.numbers.empty() && !family.empty())
      family.front().rows.push_back(index);
    else
      family.push_back(std::move(pattern));
  }

  std::vector<NameGroup> groups;
  for (std::vector<NamePattern> &family : llvm::make_second_range(families)) {
    for (size_t position : llvm::seq(family.front().numbers.size()))
      family = mergeAt(std::move(family), position);
    for (NamePattern &pattern : family) {
      llvm::sort(pattern.rows);
      if (pattern.rows.size() >= kMinGroupSize)
        groups.push_back({formatPattern(pattern), pattern.rows});
      else
        for (size_t row : pattern.rows)
          groups.push_back({rows[row].name, {row}});
    }
  }
  llvm::sort(groups, [](const NameGroup &a, const NameGroup &b) {
    return a.rows.front() < b.rows.front();
  });
  return groups;
}

std::string NameGroup::describe(StringRef pluralNoun) const {
  return rows.size() == 1 ? name
                          : name + " (" + llvm::utostr(rows.size()) + " " + pluralNoun.str() + ")";
}
