// Follows each read of a cache through its views, to the slice that `qc-slice-windows` made.

#include "quantc/Analysis/CacheReach.h"

#include "quantc/Analysis/SlidingWindows.h"
#include "quantc/Interpreter/Functions.h"
#include "quantc/Interpreter/Interpreter.h"

using namespace mlir;
using namespace mlir::qc;

/// The widest window in which the positions along `axis` are read. Zero if they are not read at
/// all.
static std::optional<int64_t> findWidestWindow(Value value, int64_t axis, func::FuncOp generator,
                                               ArrayRef<int64_t> windows) {
  int64_t widest = 0;
  for (Operation *user : value.getUsers()) {
    std::optional<int64_t> window;
    if (isStateRead(user) || (isStateWrite(user) && user->getOperand(0) == value)) {
      window = findWidestWindow(user->getResult(0), axis, generator, windows);
    } else if (auto slice = dyn_cast<SliceOp>(user); slice && slice.getAxis() == axis) {
      for (int64_t each : windows)
        if (slice.getStep() == 1 && slice.getStart().getValue() == countSlicedKeys(generator, each))
          window = each;
    } else if (isa<ViewOpInterface>(user)) {
      std::optional<AxisMap> map = findAxisMap(user);
      if (std::optional<int64_t> moved = map ? map->getResultAxis(0, axis) : std::nullopt)
        window = findWidestWindow(user->getResult(0), *moved, generator, windows);
    }
    if (!window)
      return std::nullopt;
    widest = std::max(widest, *window);
  }
  return widest;
}

std::optional<int64_t> qc::findReach(StateOp state) {
  auto generator = state->getParentOfType<func::FuncOp>();
  auto windows = generator->getAttrOfType<DenseI64ArrayAttr>(kWindowsAttr);
  auto cache = dyn_cast<CacheType>(state.getType());
  std::optional<int64_t> window =
      windows && cache ? findWidestWindow(state, cache.getAxis(), generator, windows.asArrayRef())
                       : std::nullopt;
  if (!window)
    return std::nullopt;
  // A window includes the token itself, and its start is rounded down to a whole vector.
  return (*window - 1) + (kLanes - 1);
}
