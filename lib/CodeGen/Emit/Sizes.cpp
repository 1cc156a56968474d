#include "quantc/CodeGen/Emit/Sizes.h"

using namespace mlir;
using namespace mlir::qc;

SizeTable qc::makeSizeTable(plan::SignatureOp signature) {
  std::map<std::string, SizeTable::Definition> symbols;
  for (auto size : signature.getOps<plan::InputSizeOp>())
    symbols.emplace(size.getSymbol(), SymbolSource{size.getInput(), size.getAxis()});
  for (auto size : signature.getOps<plan::BroadcastSizeOp>())
    symbols.emplace(size.getSymbol(), size.getSizes().toDims());
  for (auto size : signature.getOps<plan::NamedSizeOp>())
    symbols.emplace(size.getSymbol(), size.getValue().getValue());
  SizeTable table(std::move(symbols));
  if (std::optional<DimsAttr> sizes = signature.getKernelSizes())
    for (const Dim &size : sizes->toDims())
      table.add(size);
  return table;
}
