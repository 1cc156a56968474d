#include "quantc/Transforms/Passes.h"

namespace mlir::qc {
#define GEN_PASS_DEF_INLINEQPARAMSPASS
#include "quantc/Transforms/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;

/// Spells a path as Python would, as in `model.fc.packed[0]`.
static std::string formatPath(StringRef global, ArrayRef<Attribute> path) {
  std::string text = global.str();
  for (Attribute step : path) {
    if (auto name = dyn_cast<StringAttr>(step))
      text += "." + name.str();
    else
      text += "[" + std::to_string(cast<IntegerAttr>(step).getInt()) + "]";
  }
  return text;
}

static Attribute findMember(Attribute parent, Attribute step) {
  if (auto name = dyn_cast<StringAttr>(step)) {
    auto members = dyn_cast<DictionaryAttr>(parent);
    return members ? members.get(name) : nullptr;
  }
  auto tuple = dyn_cast<ArrayAttr>(parent);
  uint64_t position = cast<IntegerAttr>(step).getValue().getZExtValue();
  return tuple && position < tuple.size() ? tuple[position] : nullptr;
}

/// Converts a module's attribute to a constant of `type`. Returns null if it does not fit that
/// type.
static ElementsAttr convertLeaf(Attribute leaf, RankedTensorType type) {
  if (auto tensor = dyn_cast<ElementsAttr>(leaf))
    return tensor.getType() == type ? tensor : nullptr;
  Type element = type.getElementType();
  if (type.getRank() != 0)
    return nullptr;
  if (auto real = dyn_cast<FloatAttr>(leaf); real && element.isF32())
    return DenseElementsAttr::get(type, static_cast<float>(real.getValueAsDouble()));
  auto integer = dyn_cast<IntegerAttr>(leaf);
  if (!integer)
    return nullptr;
  APSInt value(integer.getValue(), isUnsigned(integer.getType()));
  if (element.isF32())
    return DenseElementsAttr::get(type, static_cast<float>(value.roundToDouble(value.isSigned())));
  APSInt narrowed(value.extOrTrunc(element.getIntOrFloatBitWidth()), isUnsigned(element));
  if (!APSInt::isSameValue(value, narrowed))
    return nullptr;
  return DenseElementsAttr::get(type, ArrayRef<APInt>(narrowed));
}

static bool overlaps(GetAttrOp read, SetAttrOp write) {
  size_t shared = std::min(read.getPath().size(), write.getPath().size());
  return read.getGlobal() == write.getGlobal() && read.getPath().getValue().take_front(shared) ==
                                                      write.getPath().getValue().take_front(shared);
}

static FailureOr<ElementsAttr> resolve(GetAttrOp read, const SymbolTable &globals,
                                       ArrayRef<SetAttrOp> writes) {
  ArrayRef<Attribute> path = read.getPath().getValue();
  auto refuse = [&](size_t steps) {
    return emitError(read.getLoc())
           << "attribute '" << formatPath(read.getGlobal(), path.take_front(steps)) << "' ";
  };
  for (SetAttrOp write : writes) {
    if (overlaps(read, write)) {
      InFlightDiagnostic error = refuse(path.size()) << "changes while the model runs";
      error.attachNote(write.getLoc())
          << "written here; export the model in evaluation mode, or make this state an input";
      return error;
    }
  }

  auto global = globals.lookup<GlobalOp>(read.getGlobal());
  if (!global)
    return refuse(0) << "does not exist";
  Attribute state = global.getValue();
  for (auto [index, step] : llvm::enumerate(path)) {
    state = findMember(state, step);
    if (!state)
      return refuse(index + 1) << "does not exist";
  }
  if (ElementsAttr constant = convertLeaf(state, read.getType()))
    return constant;
  return refuse(path.size()) << "cannot be read as " << read.getType();
}

namespace {

struct InlineQParams final : qc::impl::InlineQParamsPassBase<InlineQParams> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable globals(module);
    SmallVector<SetAttrOp> writes;
    module.walk([&](SetAttrOp write) { writes.push_back(write); });

    SmallVector<std::pair<GetAttrOp, ElementsAttr>> resolved;
    bool complete = true;
    module.walk([&](GetAttrOp read) {
      FailureOr<ElementsAttr> constant = resolve(read, globals, writes);
      complete &= succeeded(constant);
      resolved.emplace_back(read, constant.value_or(nullptr));
    });
    if (!complete)
      return signalPassFailure();

    IRRewriter rewriter(&getContext());
    for (auto [read, constant] : resolved) {
      rewriter.setInsertionPoint(read);
      rewriter.replaceOpWithNewOp<ConstantOp>(read, constant);
    }
    // No read overlaps a write, so the writes can be erased along with the globals.
    module.walk([&](Operation *op) {
      if (isa<SetAttrOp, GlobalOp>(op))
        rewriter.eraseOp(op);
    });
  }
};

} // namespace
