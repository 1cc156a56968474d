// Gives each way in which a state is read storage of its own. For keys that a product reads
// transposed:
//
//     %all = qc.cache_append %cache, %new          %all = qc.cache_append %packed, transpose(%new)
//     %rhs = transpose(qc.cache_read %all)    =>   %rhs = qc.cache_read %all
//
// So a run moves and packs only the new positions.

#include "mlir/Transforms/RegionUtils.h"
#include "quantc/Analysis/StateReaders.h"
#include "quantc/CodeGen/Legalize/Passes.h"
#include "quantc/CodeGen/Support/ChoiceLog.h"
#include "quantc/Interpreter/Rewriting.h"

namespace mlir::qc {
#define GEN_PASS_DEF_PACKSTATESPASS
#include "quantc/CodeGen/Legalize/Passes.h.inc"
} // namespace mlir::qc

using namespace mlir;
using namespace mlir::qc;
using codegen::ChoiceLog;

static void packFor(StateOp state, const ReaderGroup &group) {
  const StatePath &path = group.path;
  DerivedState packed(state, path.getDims(), path.getPositionAxis(),
                      getContents(state.getType()).getElementType(), /*isPacked=*/true);
  ImplicitLocOpBuilder builder(state.getLoc(), state);
  for (Operation *write : collectWrites(state)) {
    builder.setInsertionPoint(write);
    packed.write(builder, write, path.applyTo(builder, write->getOperand(1)));
  }
  for (StateReader reader : group.readers) {
    builder.setInsertionPoint(reader.product);
    reader.redirect(builder, path, packed.read(builder, reader.product.getLoc(), reader.version));
  }
}

/// Whether a state with a position for each token, or one from the encoder, still reaches the right
/// operand of a product. A recurrent state does not count, since each run changes all of it.
static bool isRepackedInEachRun(StateOp state, const TokenCounts &tokens) {
  auto keepsPositions = [&](Value value) {
    return state.getConstant() || product(getDims(value)).mentions(tokens.past);
  };
  SetVector<Operation *> reached(llvm::from_range, collectReads(state));
  for (size_t i = 0; i < reached.size(); ++i) {
    Value value = reached[i]->getResult(0);
    if (!keepsPositions(value))
      continue;
    for (Operation *user : value.getUsers()) {
      if (auto product = dyn_cast<ProductOpInterface>(user); product && product.getRhs() == value)
        return true;
      if (isa<ViewOpInterface, ConcatOp>(user) || user->hasTrait<Pointwise>())
        reached.insert(user);
    }
  }
  return false;
}

static StringRef explainRepacking(StateOp state) {
  return isa<StateType>(state.getType()) && !state.getConstant()
             ? "the model cuts it to a window"
             : "the model quantizes, cuts or changes its positions before a product reads them";
}

static void warnOfRepacking(ArrayRef<StateOp> states) {
  StateOp first = states.front();
  InFlightDiagnostic warning = emitWarning(UnknownLoc::get(first.getContext()));
  warning << "each token copies all of '" << first.getPast() << "'";
  if (states.size() > 1)
    warning << " and of " << states.size() - 1 << " more";
  warning << ", which slows long sequences: " << explainRepacking(first);
}

namespace {

struct PackStates final : qc::impl::PackStatesPassBase<PackStates> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SmallVector<StateOp> states = collectOps<StateOp>(function);
    if (states.empty())
      return;
    if (failed(verifyGenerator(function)))
      return signalPassFailure();
    llvm::erase_if(states, std::mem_fn(&StateOp::getPacked));
    TokenCounts tokens = TokenCounts::of(function);
    for (StateOp state : states) {
      for (const ReaderGroup &group : findReaderGroups(state)) {
        packFor(state, group);
        log.record(state, "packed", state.getPast(), "only views lead from it to a float product");
      }
    }
    IRRewriter rewriter(&getContext());
    (void)runRegionDCE(rewriter, function.getBody());
    SmallVector<StateOp> repacked;
    for (StateOp state : states) {
      if (!keepIfRead(state, rewriter))
        continue;
      bool isRepacked = isRepackedInEachRun(state, tokens);
      log.record(state, isRepacked ? "repacked" : "row_major", state.getPast(),
                 isRepacked ? explainRepacking(state) : "no product needs it in panels");
      if (isRepacked)
        repacked.push_back(state);
    }
    if (!repacked.empty())
      warnOfRepacking(repacked);
  }

  /// Erases a state that nothing reads. One that stays is read in its own type, since only a
  /// product widens halves and bytes as it loads them.
  static bool keepIfRead(StateOp state, RewriterBase &rewriter) {
    SmallVector<Operation *> reads = collectReads(state);
    if (reads.empty()) {
      eraseState(state);
      return false;
    }
    for (Operation *read : reads) {
      rewriter.setInsertionPoint(read);
      Value stored = createRead(rewriter, read->getLoc(), read->getOperand(0),
                                getContents(state.getType()).getElementType());
      rewriter.replaceOp(read,
                         rewriter.createOrFold<CastOp>(read->getLoc(), stored,
                                                       getElementTypeOrSelf(read->getResult(0))));
    }
    return true;
  }

  ChoiceLog log{getArgumentName()};
};

} // namespace
