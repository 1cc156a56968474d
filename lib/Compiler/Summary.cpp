#include "quantc/Compiler/Summary.h"

#include "quantc/Analysis/Int16Candidates.h"
#include "quantc/Interpreter/Interpreter.h"
#include "quantc/Support/NameGroups.h"
#include "quantc/Support/Text.h"
#include "quantc/Transforms/Passes.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;
namespace json = llvm::json;

static Summary::Port describePort(const std::string &name, Type type) {
  Summary::Port port = {toText(name), getElementName(getElementTypeOrSelf(type)), {}};
  for (const Dim &dim : getDims(type))
    port.shape.push_back(toText(dim.getLabel()));
  return port;
}

/// How often the loops around an op repeat it, as far as their limits tell.
static Dim countSteps(Operation *op) {
  auto loop = op->getParentOfType<LoopOp>();
  if (!loop)
    return 1;
  return Dim::min(loop.getLimit().getValue(), loop.getConditional() ? kUsualLength : kMaxLateSize) *
         countSteps(loop);
}

Summary Summary::of(func::FuncOp function, ArrayRef<Target> targets) {
  Summary summary;
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    summary.inputs.push_back(describePort(getInputName(function, index), type));
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    summary.outputs.push_back(describePort(getOutputName(function, index), type));
  for (const Target &target : targets)
    summary.targets.push_back(target.name.str());
  summary.isRandom = !collectOps<SeedOp>(function).empty();
  SymbolValues sizes = guessSizes(function);
  for (Type input : function.getArgumentTypes())
    for (const Dim &size : getDims(input))
      if (size.getSymbol())
        summary.assumedSizes.try_emplace(toText(size.getLabel()), evaluateDim(size, sizes));

  Dim total, quantized, int8, int16;
  for (BlockDenseOp op : collectOps<BlockDenseOp>(function)) {
    Dim macs = product(getDims(op)) * getDims(op.getLhs()).back() * countSteps(op);
    total = total + macs;
    if (op.getInteger()) {
      quantized = quantized + macs;
      int8 = int8 + macs;
    } else {
      summary.floatProducts.push_back(
          {toText(getNodeName(op)),
           op.canBeInteger() ? "only its weights are quantized; see --quantize-dynamically"
                             : "its zero points or its table are floats, or its blocks too long",
           evaluateDim(macs, sizes)});
    }
  }
  for (IndexedDenseOp op : collectOps<IndexedDenseOp>(function)) {
    Dim macs = product(getDims(op)) * getDims(op.getLhs()).back() * countSteps(op);
    total = total + macs;
    summary.floatProducts.push_back({toText(getNodeName(op)),
                                     "experts are quantized only in blocks; see quantize --weights",
                                     evaluateDim(macs, sizes)});
  }
  SmallVector<ProductOpInterface> products = collectOps<ProductOpInterface>(function);
  std::optional<Int16Candidates> candidates;
  if (llvm::any_of(products, [](ProductOpInterface each) { return each.getInt16().has_value(); }))
    candidates.emplace(function);
  auto explain = [&](ProductOpInterface product) {
    if (std::optional<StringRef> obstacle =
            candidates ? candidates->findObstacle(product) : std::nullopt)
      return obstacle->str();
    return explainFloatProduct(product).value_or("its operands were not seen as quantized in time");
  };
  for (ProductOpInterface found : products) {
    Dim macs = product(getDims(found.getResult())) * found.getDepth() * countSteps(found);
    total = total + macs;
    if (found.isInteger() || (isQuantized(found.getLhs()) && isQuantized(found.getRhs())))
      quantized = quantized + macs;
    if (found.isInteger())
      int8 = int8 + macs;
    else if (found.getInt16())
      int16 = int16 + macs;
    else
      summary.floatProducts.push_back(
          {toText(getNodeName(found)), explain(found), evaluateDim(macs, sizes)});
  }
  summary.totalMacs = evaluateDim(total, sizes);
  summary.quantizedMacs = evaluateDim(quantized, sizes);
  summary.int8Macs = evaluateDim(int8, sizes);
  summary.int16Macs = evaluateDim(int16, sizes);
  return summary;
}

static double getShare(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

double Summary::getInt8Share() const { return getShare(int8Macs, totalMacs); }

double Summary::getInt16Share() const { return getShare(int16Macs, totalMacs); }

namespace mlir::qc {

// NOLINTBEGIN(misc-use-internal-linkage): found by argument-dependent lookup.
json::Value toJSON(const Summary::Port &port) {
  return json::Object{{"name", port.name}, {"type", port.type}, {"shape", port.shape}};
}

bool fromJSON(const json::Value &value, Summary::Port &port, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map("name", port.name) && object.map("type", port.type) &&
         object.map("shape", port.shape);
}

json::Value toJSON(const Summary::FloatProduct &product) {
  return json::Object{{"name", product.name}, {"reason", product.reason}, {"macs", product.macs}};
}

bool fromJSON(const json::Value &value, Summary::FloatProduct &product, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map("name", product.name) && object.map("reason", product.reason) &&
         object.map("macs", product.macs);
}
// NOLINTEND(misc-use-internal-linkage)

} // namespace mlir::qc

json::Value qc::toJSON(const Summary &summary) {
  json::Object sizes;
  for (const auto &[name, size] : summary.assumedSizes)
    sizes[name] = size;
  return json::Object{{"inputs", summary.inputs},
                      {"outputs", summary.outputs},
                      {"targets", summary.targets},
                      {"assumed_sizes", std::move(sizes)},
                      {"total_macs", summary.totalMacs},
                      {"quantized_macs", summary.quantizedMacs},
                      {"int8_macs", summary.int8Macs},
                      {"int8_share", summary.getInt8Share()},
                      {"int16_macs", summary.int16Macs},
                      {"int16_share", summary.getInt16Share()},
                      {"float_products", summary.floatProducts},
                      {"random", summary.isRandom},
                      {"declared", summary.declarations},
                      {"built", summary.provenance}};
}

bool qc::fromJSON(const json::Value &value, Summary &summary, json::Path path) {
  json::ObjectMapper object(value, path);
  if (const json::Value *declared = object ? value.getAsObject()->get("declared") : nullptr)
    summary.declarations = *declared;
  return object && object.map("inputs", summary.inputs) && object.map("outputs", summary.outputs) &&
         object.map("targets", summary.targets) &&
         object.map("assumed_sizes", summary.assumedSizes) &&
         object.map("total_macs", summary.totalMacs) &&
         object.map("quantized_macs", summary.quantizedMacs) &&
         object.map("int8_macs", summary.int8Macs) &&
         object.mapOptional("int16_macs", summary.int16Macs) &&
         object.map("float_products", summary.floatProducts) &&
         object.mapOptional("random", summary.isRandom) && object.map("built", summary.provenance);
}

void qc::printField(raw_ostream &os, StringRef label, const std::string &text) {
  os << llvm::left_justify(label, 9) << withoutControls(text) << "\n";
}

static void printPorts(StringRef label, ArrayRef<Summary::Port> ports, raw_ostream &os) {
  auto rows = llvm::map_to_vector(ports, [](const Summary::Port &port) {
    return NamedRow{port.name, port.type + "[" + llvm::join(port.shape, ", ") + "]"};
  });
  for (const NameGroup &group : groupByName(rows))
    printField(os, label,
               group.describe(label.str() + "s") + ": " + rows[group.rows.front()].details);
}

static void printFloatProducts(const Summary &summary, raw_ostream &os) {
  ArrayRef<Summary::FloatProduct> products = summary.floatProducts;
  auto getShareOf = [&](const Summary::FloatProduct &product) {
    return getShare(product.macs, summary.totalMacs);
  };
  auto rows = llvm::map_to_vector(products, [&](const Summary::FloatProduct &product) {
    return NamedRow{product.name, llvm::formatv("{0:P1} {1}", getShareOf(product), product.reason)};
  });
  for (const NameGroup &group : groupByName(rows)) {
    double total = llvm::sum_of(
        llvm::map_range(group.rows, [&](size_t row) { return getShareOf(products[row]); }));
    std::string share = llvm::formatv("{0:P1}", total);
    if (group.rows.size() > 1)
      share = llvm::formatv("{0} products, {1} in all", group.rows.size(), share);
    printField(os, "float",
               group.name + " (" + share + "): " + products[group.rows.front()].reason);
  }
}

void qc::printSummary(const Summary &summary, raw_ostream &os) {
  printPorts("input", summary.inputs, os);
  printPorts("output", summary.outputs, os);
  printField(os, "targets",
             summary.targets.empty() ? "not compiled" : llvm::join(summary.targets, ", "));
  if (summary.isRandom)
    printField(os, "random", "the results depend on a seed");

  std::string share =
      llvm::formatv("{0:P1} of {1:N} multiply-adds", summary.getInt8Share(), summary.totalMacs);
  llvm::ListSeparator separator;
  share += summary.assumedSizes.empty() ? "" : " at ";
  for (const auto &[name, size] : summary.assumedSizes)
    share += StringRef(separator).str() + name + "=" + std::to_string(size);
  printField(os, "int8", share);
  if (summary.quantizedMacs != summary.totalMacs && summary.quantizedMacs != 0)
    printField(os, "",
               llvm::formatv("{0:P1} of those that the file quantizes",
                             getShare(summary.int8Macs, summary.quantizedMacs)));
  if (summary.int16Macs != 0)
    printField(os, "int16", llvm::formatv("{0:P1} of the multiply-adds", summary.getInt16Share()));
  printFloatProducts(summary, os);
  if (summary.provenance)
    printProvenance(*summary.provenance, os);
}
