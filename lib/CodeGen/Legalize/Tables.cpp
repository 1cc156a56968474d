#include "Tables.h"

#include "quantc/Dialect/Model.h"
#include "quantc/Interpreter/HalfWeights.h"
#include "quantc/Interpreter/MappedFiles.h"
#include "quantc/Target/Panels.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qc;

/// A tile of any target has at most this many panels, and pads the last strip to its width.
static constexpr int64_t kWidestTile = 4;

static bool holdsFloatWeights(Value value) {
  Operation *op = value.getDefiningOp();
  return getElementTypeOrSelf(value).isF32() && (isa_and_present<ConstantOp>(op) || isWidening(op));
}

static bool isTied(const Tensor &table, ArrayRef<DenseOp> layers) {
  return llvm::any_of(layers, [&](DenseOp layer) {
    return !layer.getInt16() && holdsFloatWeights(layer.getRhs()) &&
           areSameWeights(table, *evaluateWeights(layer.getRhs()));
  });
}

/// From `[rows, width]` to `[panels, width, 16]`, followed by enough zeros for any tile.
static Tensor arrangeInPanels(const Tensor &table) {
  int64_t rows = table.getShape().front(), width = table.getShape().back();
  int64_t count = llvm::divideCeilSigned(rows, kPanelColumns) + kWidestTile - 1;
  Tensor result(table.getElementType(), {count, width, kPanelColumns});
  Geometry floats = {Geometry::Lhs::F32, kPanelColumns, /*tupleSize=*/1, /*tiles=*/{}};
  Panels panels = {&floats, /*tile=*/{}, width, /*segments=*/1, rows};
  panels.pack(table, /*offset=*/0, /*depthStride=*/1, /*columnStride=*/width, result, /*start=*/0);
  return result;
}

/// Row `r` starts at element `r / 16 * 16 * width + r % 16`, and its elements are 16 apart.
static Value lookUpInPanels(GatherOp op, Value panels) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Type i64 = b.getI64Type();
  auto scalar = [&](int64_t value) {
    return createScalar(b, b.getLoc(), i64, static_cast<double>(value));
  };
  auto iota = [&](int64_t count) -> Value {
    return IotaOp::create(b, RankedTensorType::get(count, i64));
  };
  ArrayRef<int64_t> shape = op.getInput().getType().getShape();
  Dims list = {product(getDims(op.getIndices())), 1};
  // A gather from 0, 1, 2, ... checks each index, and resolves a negative one.
  Value rows = GatherOp::create(b, iota(shape[0]), ReshapeOp::create(b, op.getIndices(), list), 0);
  Value starts = MulAddOp::create(b, DivOp::create(b, rows, scalar(kPanelColumns)),
                                  scalar(kPanelColumns * (shape[1] - 1)), rows);
  Value offsets = AddOp::create(b, starts, MulOp::create(b, iota(shape[1]), scalar(kPanelColumns)));
  return ReshapeOp::create(b, GatherOp::create(b, panels, offsets, 0), getDims(op));
}

void codegen::shrinkTables(func::FuncOp function) {
  llvm::MapVector<Value, SmallVector<GatherOp>> lookups;
  for (GatherOp op : collectOps<GatherOp>(function))
    if (holdsFloatWeights(op.getInput()) &&
        op.getInput().getType().getNumElements() >= kManyWeights)
      lookups[op.getInput()].push_back(op);
  auto layers = collectOps<DenseOp>(function);
  for (auto &[value, ops] : lookups) {
    Tensor given = *evaluateWeights(value), table = narrowIfExact(given);
    if (table.getRank() == 2 && isTied(given, layers) &&
        llvm::all_of(ops, [](GatherOp op) { return op.getAxis() == 0; })) {
      Tensor arranged = arrangeInPanels(table);
      Value panels = createWeights(ops.front(), arranged.reshape(arranged.size()));
      for (GatherOp op : ops) {
        op.replaceAllUsesWith(lookUpInPanels(op, panels));
        op.erase();
      }
    } else if (table.getElementType() != given.getElementType()) {
      Value halves = createWeights(ops.front(), table);
      for (GatherOp op : ops)
        op.getInputMutable().assign(halves);
    }
    releaseMappedPages();
  }
}
