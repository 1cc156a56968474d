#include "ProductFacts.h"

#include "Kernels.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

const Multiplier &codegen::getMultiplier(plan::TiledProductOp op, const Target &target) {
  return target.getMultiplier(op.getLhs().getType().getElement(), op.getPacked().has_value());
}

Panels codegen::getPanels(plan::TiledProductOp op, const Multiplier &multiplier, Tile tile) {
  int64_t segments =
      op.getSchedule().isKBlocked() ? 1 : *product(op.getSegments().toDims()).getConstant();
  Panels panels = {&multiplier.geometry, tile, op.getLength().getValue(), segments,
                   op.getParentOp().getDims().back()};
  if (DimAttr capacity = op.getDepthCapacityAttr())
    panels.depthCapacity = capacity.getValue();
  if (Type element = op.getPanels().getType().getElement();
      getElementTypeOrSelf(op).isF32() && !op.getPacked() && !element.isF32())
    panels.narrow = element;
  if (plan::PackedAttr packed = op.getPackedAttr())
    panels.packed = packed.getFormat();
  return panels;
}

Value codegen::findDirectResult(plan::TiledProductOp op, const Panels &panels) {
  plan::NestOp nest = op.getParentOp();
  plan::ScheduleAttr schedule = op.getSchedule();
  auto store = dyn_cast<plan::StoreOp>(nest.getBody()->back());
  if (!store || store.getValue() != op || !op->hasOneUse() || nest.countComputations() != 1 ||
      op.getPacked() || schedule.isKBlocked() || schedule.getFewColumns())
    return {};
  Access result = Access::of(store.getView());
  bool hasRoom = result.getPlace() == plan::Place::Scratch && result.strides.back() == 1 &&
                 result.strides.end()[-2] ==
                     plan::withAllKeys(op, panels.getStrips()) * panels.tile.getColumns();
  return hasRoom ? store.getView() : Value();
}

Operation *codegen::findColumnOffset(plan::TiledProductOp op) {
  if (!op->hasOneUse() || !getElementTypeOrSelf(op.getType()).isInteger(32))
    return nullptr;
  Operation *user = *op->user_begin();
  auto offsets =
      isa<AddOp, SubOp>(user) ? user->getOperand(1).getDefiningOp<plan::LoadOp>() : nullptr;
  if (!offsets)
    return nullptr;
  Dims strides = Access::of(offsets.getView()).strides;
  strides.pop_back();
  return llvm::all_of(strides, [](const Dim &stride) { return stride == 0; }) ? user : nullptr;
}

/// Row blocks are whole tiles. So if all sizes are known, only the last tile can be lower.
SmallVector<int64_t> codegen::listTileHeights(plan::TiledProductOp op, Tile tile,
                                              const Dim &tileRows) {
  Dim rows = op.getParentOp().getDims().end()[-2];
  std::optional<int64_t> count = rows.getConstant();
  if (op.getIndices() || !count || !tileRows.getConstant()) {
    // Rows such as `196 * batch` are too many to lower the tiles, and leave only even heights.
    int64_t unit = rows.substitute([](const auto &) { return Dim(1); }).getConstant().value_or(0);
    bool hasUnits = unit >= tile.rows * tile.rows && rows.divideExactly(unit) && !op.getIndices() &&
                    !op->getParentOfType<plan::ChainOp>();
    int64_t step = hasUnits ? std::gcd(unit, tile.rows) : 1;
    return llvm::map_to_vector(llvm::seq(tile.rows / step),
                               [&](int64_t index) { return tile.rows - index * step; });
  }
  if (*count > tile.rows && *count % tile.rows != 0)
    return {tile.rows, *count % tile.rows};
  return {std::min(*count, tile.rows)};
}

static Value getStart(NestEmitter &e, Value view) { return e.getAddress(Access::of(view), {}); }

static BlockParameters findBlockParameters(NestEmitter &e, plan::TiledProductOp op,
                                           const PackedFormat &format) {
  SmallVector<Value> views = llvm::to_vector_of<Value>(llvm::reverse(op.getBlockParameters()));
  auto take = [&](bool exists, int64_t blocks) -> BlockParameters::Array {
    if (!exists)
      return {};
    Value view = views.pop_back_val();
    return {getStart(e, view), Access::of(view).element, blocks};
  };
  bool hasLevels = format.superBlockSize != 0;
  return {take(true, format.getBlocksPerScale()), take(hasLevels, 1),
          take(format.hasOffsets, format.getBlocksPerScale()),
          take(format.hasOffsets && hasLevels, 1),
          take(!views.empty(), op.getPackedAttr().getSharesZeroPoint() ? 0 : 1)};
}

void codegen::findParameters(NestEmitter &e, plan::TiledProductOp op, ProductSetup &setup) {
  if (op.getLhsZeroPoint())
    setup.lhsZeroPoint = e.load(e.getI8Type(), getStart(e, op.getLhsZeroPoint()));
  if (setup.panels.packed)
    setup.blockParameters = findBlockParameters(e, op, *setup.panels.packed);
  for (auto [index, table] : llvm::enumerate(op.getTables()))
    setup.tables[cast<StringAttr>(op.getTableNamesAttr()[index]).getValue()] = getStart(e, table);
}

LogicalResult codegen::checkSchedule(plan::TiledProductOp op, const Target &target) {
  plan::ScheduleAttr schedule = op.getSchedule();
  const Multiplier &multiplier = getMultiplier(op, target);
  const Geometry &geometry = multiplier.geometry;
  Tile tile = {schedule.getTileRows(), schedule.getTilePanels()};
  if (schedule.getFewColumns() &&
      (schedule.isKBlocked() || !getPanels(op, multiplier, tile).canLayLanesAlongRows()))
    return op.emitOpError("cannot lay its lanes along the rows");
  bool hasTile = schedule.getFewColumns() ? tile == geometry.getFewColumnsTile()
                                          : llvm::is_contained(geometry.tiles, tile);
  if (!hasTile || (schedule.getEvenTiles() && !geometry.hasEachHeight))
    return op.emitOpError() << "has a tile that " << target.name << " lacks";
  bool isPlain = !schedule.isKBlocked() && !schedule.getFewColumns() &&
                 !getElementTypeOrSelf(op.getType()).isInteger(64);
  if (op.getIndices() && (!isPlain || schedule.getInterleaved() || schedule.getPrefetchRows() ||
                          schedule.getEvenTiles() || !op.getSegments().getElements().empty()))
    return op.emitOpError("needs a plain schedule and whole rows for its indices");
  if (schedule.getInterleaved() && !(isPlain && multiplier.canInterleave()))
    return op.emitOpError("cannot interleave its epilogue");
  if (schedule.getInitialSums() && !(isPlain && multiplier.takesInitialSums()))
    return op.emitOpError("cannot start its sums at an offset");
  if (getElementTypeOrSelf(op.getType()).isInteger(64) && !op.getSegments().getElements().empty())
    return op.emitOpError("cannot read segments for sums of 64 bits");
  return success();
}
