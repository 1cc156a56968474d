#include "quantc/Dialect/Generation.h"

using namespace mlir;
using namespace mlir::qc;

static constexpr std::pair<StringLiteral, TokenRules::Tokens TokenRules::*> kLists[] = {
    {"start", &TokenRules::start},
    {"forced_second", &TokenRules::forcedSecond},
    {"ends", &TokenRules::ends},
    {"suppressed_first", &TokenRules::suppressedFirst}};
static constexpr StringLiteral kForbidden = "forbidden";

TokenRules TokenRules::of(Operation *op) {
  TokenRules rules;
  auto all = op->getAttrOfType<DictionaryAttr>(kTokenRulesAttr);
  if (!all)
    return rules;
  for (auto [name, member] : kLists)
    if (auto list = all.getAs<DenseI64ArrayAttr>(name))
      llvm::append_range(rules.*member, list.asArrayRef());
  if (auto sequences = all.getAs<ArrayAttr>(kForbidden))
    for (Attribute sequence : sequences)
      if (auto list = dyn_cast<DenseI64ArrayAttr>(sequence); list && !list.empty())
        rules.forbidden.emplace_back(list.asArrayRef());
  return rules;
}

DictionaryAttr TokenRules::toAttr(MLIRContext *context) const {
  Builder builder(context);
  auto toList = [&](ArrayRef<int64_t> tokens) -> Attribute {
    return builder.getDenseI64ArrayAttr(tokens);
  };
  NamedAttrList all;
  for (auto [name, member] : kLists)
    if (!(this->*member).empty())
      all.append(name, toList(this->*member));
  if (!forbidden.empty())
    all.append(kForbidden, builder.getArrayAttr(llvm::map_to_vector(forbidden, toList)));
  return all.getDictionary(context);
}
