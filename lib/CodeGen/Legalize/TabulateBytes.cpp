#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/Interpreter/Interpreter.h"

namespace mlir::qc {
#define GEN_PASS_DEF_TABULATEBYTESPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

static constexpr int64_t kEntries = 256;

static bool isByte(Value value) { return getElementTypeOrSelf(value).isInteger(8); }

namespace {

/// A value as a function of one tensor of bytes.
struct Table {
  static Table identity(Value bytes) {
    Table table = {bytes, Tensor(getElementTypeOrSelf(bytes), {kEntries})};
    for (int64_t index : llvm::seq(kEntries))
      table.entries.setInt(index, index);
    return table;
  }

  Value source;
  Tensor entries;
  /// Ops that stay with integers are cheaper than a lookup.
  bool usesFloats = false;
};

class Tabulator {
public:
  /// Finds the table of the op's result, if it has one. Its operands have been visited.
  void visit(Operation *op) {
    if (!op->hasTrait<Pointwise>())
      return;
    Value result = op->getResult(0);
    Table table;
    SmallVector<Tensor> operands;
    for (Value operand : op->getOperands()) {
      if (std::optional<Tensor> scalar = getScalar(operand)) {
        operands.push_back(scalar->broadcast({kEntries}));
        continue;
      }
      std::optional<Table> known = find(operand, op->getBlock());
      if (!known || (table.source && table.source != known->source) ||
          getDims(operand) != getDims(result))
        return;
      table.source = known->source;
      table.usesFloats |= known->usesFloats || known->entries.isFloat();
      operands.push_back(known->entries);
    }
    if (!table.source)
      return;
    table.entries = Tensor(getElementTypeOrSelf(result), {kEntries});
    if (evaluatePointwise(op, operands, table.entries))
      tables[result] = table;
  }

  /// Replaces the op if that pays, or erases it if its users have been replaced.
  void rewrite(Operation *op) {
    auto found = op->getNumResults() == 1 ? tables.find(op->getResult(0)) : tables.end();
    if (found == tables.end())
      return;
    auto &[result, table] = *found;
    if (isByte(result) && table.usesFloats && !op->use_empty()) {
      OpBuilder builder(op);
      auto entries = llvm::to_vector_of<int8_t>(table.entries.getBytes());
      result.replaceAllUsesWith(
          MapBytesOp::create(builder, op->getLoc(), result.getType(), table.source, entries));
    }
    if (op->use_empty())
      op->erase();
  }

private:
  static std::optional<Tensor> getScalar(Value value) {
    if (!value.getDefiningOp<ConstantOp>() || product(getDims(value)) != 1)
      return std::nullopt;
    return Tensor::fromAttr(value.getDefiningOp<ConstantOp>().getValue()).reshape({});
  }

  /// Bytes that are stored anyway start a new table. Extending their own would force the kernel to
  /// store that table's input as well.
  std::optional<Table> find(Value value, Block *block) const {
    auto found = tables.find(value);
    bool isStored = isByte(value) && llvm::any_of(value.getUsers(), [](Operation *user) {
                      return !user->hasTrait<Pointwise>();
                    });
    if (found != tables.end() && !isStored && value.getParentBlock() == block)
      return found->second;
    return isByte(value) ? std::optional(Table::identity(value)) : std::nullopt;
  }

  DenseMap<Value, Table> tables;
};

/// Before: qc.quantize(qc.gelu(qc.dequantize(%x)))
/// After:  qc.map_bytes %x [...]
struct TabulateBytes final : qc::impl::TabulateBytesPassBase<TabulateBytes> {
  void runOnOperation() override {
    Tabulator tabulator;
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) {
      tabulator.visit(op);
      ops.push_back(op);
    });
    for (Operation *op : llvm::reverse(ops))
      tabulator.rewrite(op);
  }
};

} // namespace
