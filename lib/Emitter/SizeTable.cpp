#include "quantc/Emitter/SizeTable.h"
#include "quantc/Dialect/Generation.h"
#include "quantc/Interpreter/Seed.h"
#include "llvm/ADT/BitVector.h"
#include <set>

using namespace mlir;
using namespace mlir::qc;

qc_size_id_t SizeTable::addRule(uint32_t op, uint32_t lhs, uint32_t rhs, int64_t constant) {
  auto [entry, isNew] = ids.try_emplace({op, lhs, rhs, constant}, rules.size());
  if (isNew)
    rules.push_back({constant, op, lhs, rhs, /*origin=*/entry->second});
  return entry->second;
}

qc_size_id_t SizeTable::combine(uint32_t op, qc_size_id_t lhs, qc_size_id_t rhs) {
  qc_size_id_t id = addRule(op, lhs, rhs);
  for (qc_size_id_t operand : {rhs, lhs})
    if (rules[rules[operand].origin].op == QC_SIZE_INPUT)
      rules[id].origin = rules[operand].origin;
  return id;
}

qc_size_id_t SizeTable::addBroadcast(const Dims &given) {
  auto [entry, isNew] = broadcastIds.try_emplace(given);
  if (isNew) {
    entry->second = addSum(Dim::broadcast(given));
    // A message about the size names the first input that gives it.
    qc_size_id_t first = addSum(given.front());
    rules[entry->second].origin = rules[first].origin;
  }
  return entry->second;
}

qc_size_id_t SizeTable::addAtom(const Dim::Atom &atom) {
  using Kind = Dim::Atom::Kind;
  if (atom.kind == Kind::Symbol) {
    if (!symbols.count(atom.name) && Dim(atom) == getThreadCount())
      return addRule(QC_SIZE_THREADS, 0, 0);
    if (!symbols.count(atom.name) && (atom.name == kSeedSymbol || atom.name == kStreamSymbol))
      return addRule(atom.name == kSeedSymbol ? QC_SIZE_SEED : QC_SIZE_STREAM, 0, 0);
    if (!symbols.count(atom.name) && (atom.name == kRunsSymbol || atom.name == kBatchTokensSymbol))
      return addRule(atom.name == kRunsSymbol ? QC_SIZE_BATCH_RUNS : QC_SIZE_BATCH_TOKENS, 0, 0);
    if (!symbols.count(atom.name))
      return addRule(QC_SIZE_LATE,
                     lateSymbols.try_emplace(atom.name, lateSymbols.size()).first->second, 0);
    const Definition &definition = symbols.at(atom.name);
    if (const auto *source = std::get_if<SymbolSource>(&definition))
      return addRule(QC_SIZE_INPUT, source->input, source->axis);
    if (const auto *formula = std::get_if<Dim>(&definition))
      return addSum(*formula);
    return addBroadcast(std::get<Dims>(definition));
  }
  // A formula may hold the same atom many times, so each is translated only once.
  auto [entry, isNew] = atomIds.try_emplace(atom);
  if (isNew) {
    qc_size_id_t lhs = addSum(*atom.lhs), rhs = addSum(*atom.rhs);
    entry->second = combine(atom.kind == Kind::FloorDiv ? QC_SIZE_FLOORDIV
                            : atom.kind == Kind::Min    ? QC_SIZE_MIN
                                                        : QC_SIZE_MAX,
                            lhs, rhs);
  }
  return entry->second;
}

qc_size_id_t SizeTable::add(const Dim &dim) {
  assert(!isLocal(dim) && "only a kernel knows this size");
  auto [entry, isNew] = idsOfSizes.try_emplace(dim);
  if (isNew)
    entry->second = addSum(added.emplace_back(dim));
  return entry->second;
}

qc_size_id_t SizeTable::addSum(const Dim &dim) {
  auto constant = [&](int64_t value) { return addRule(QC_SIZE_CONSTANT, 0, 0, value); };
  std::optional<qc_size_id_t> sum;
  for (const auto &[monomial, coefficient] : dim.getTerms()) {
    qc_size_id_t term = monomial.empty() ? constant(coefficient) : addAtom(monomial.front());
    for (size_t factor = 1; factor < monomial.size(); ++factor)
      term = combine(QC_SIZE_MUL, term, addAtom(monomial[factor]));
    if (!monomial.empty() && coefficient != 1)
      term = combine(QC_SIZE_MUL, term, constant(coefficient));
    sum = sum ? combine(QC_SIZE_ADD, *sum, term) : term;
  }
  return sum ? *sum : constant(0);
}

Dim SizeTable::abbreviate(StringRef role, const Dim &formula) {
  if (formula.getConstant() || formula.getSymbol() || isLocal(formula))
    return formula;
  for (const auto &[name, known] : abbreviations)
    if (known == formula)
      return Dim::symbol(name);
  for (size_t number = 0;; ++number) {
    std::string name = llvm::formatv("#{0}.{1}", role, number);
    if (symbols.try_emplace(name, formula).second)
      return Dim::symbol(abbreviations.emplace_back(name, formula).first);
  }
}

SmallVector<Dim> SizeTable::findLateSymbols(const Dim &dim) const {
  std::set<std::string> names;
  dim.walk([&](const Dim::Atom &atom) {
    if (atom.kind == Dim::Atom::Kind::Symbol && !symbols.count(atom.name))
      names.insert(atom.name);
  });
  return llvm::map_to_vector(names, Dim::symbol);
}

std::vector<qc_size_id_t> SizeTable::findDependents(ArrayRef<qc_size_id_t> sources) const {
  std::vector<qc_size_id_t> dependents;
  llvm::BitVector changes(rules.size());
  for (qc_size_id_t source : sources)
    changes.set(source);
  for (auto [id, rule] : llvm::enumerate(rules)) {
    if (rule.op >= QC_SIZE_ADD && (changes[rule.lhs] || changes[rule.rhs])) {
      changes.set(id);
      dependents.push_back(id);
    }
  }
  return dependents;
}
