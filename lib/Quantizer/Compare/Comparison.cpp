// Runs the float model, the quantized one, and a copy of that whose layers read the float values.

#include "Compare/Matching.h"
#include "Compare/OutputParts.h"
#include "Compare/RoundingObserver.h"
#include "Support/ModelCopy.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;
using Program = ModelRunner::Program;

static std::string describePorts(TypeRange types) {
  return llvm::join(llvm::map_range(types,
                                    [](Type type) {
                                      return getElementName(getElementTypeOrSelf(type)) +
                                             " of rank " + std::to_string(getDims(type).size());
                                    }),
                    ", ");
}

static LogicalResult checkSamePorts(func::FuncOp quantized, func::FuncOp reference) {
  auto check = [&](StringRef role, TypeRange ours, TypeRange theirs,
                   std::string (*getName)(func::FuncOp, unsigned)) -> LogicalResult {
    auto refuse = [&](const std::string &found, const std::string &expected) {
      return emitError(UnknownLoc::get(quantized.getContext()))
             << "the " << role << " are (" << found << "), but the reference's are (" << expected
             << ")";
    };
    if (describePorts(ours) != describePorts(theirs))
      return refuse(describePorts(ours), describePorts(theirs));
    // They are paired by position, since exporters rename them.
    SmallVector<std::string> ourNames, theirNames;
    for (unsigned index = 0; index < ours.size(); ++index) {
      ourNames.push_back(getName(quantized, index));
      theirNames.push_back(getName(reference, index));
    }
    if (ourNames != theirNames &&
        std::is_permutation(ourNames.begin(), ourNames.end(), theirNames.begin()))
      return refuse(llvm::join(ourNames, ", "), llvm::join(theirNames, ", "));
    return success();
  };
  return success(succeeded(check("inputs", quantized.getArgumentTypes(),
                                 reference.getArgumentTypes(), getInputName)) &&
                 succeeded(check("outputs", quantized.getResultTypes(), reference.getResultTypes(),
                                 getOutputName)));
}

namespace {

class Comparer {
public:
  Comparer(func::FuncOp quantized, func::FuncOp reference, ModelRunner &runner)
      : quantized(quantized), reference(reference), runner(runner) {}

  FailureOr<Comparison> run() {
    SmallVector<size_t> samples = runner.listSamples();
    auto matchOn = [&](ArrayRef<Tensor> inputs) {
      FailureOr<LayerMatching> matching = matchLayers(quantized, reference, inputs, runner);
      if (succeeded(matching))
        findLayers(std::move(*matching));
      return success(succeeded(matching));
    };
    if (failed(runner.forEachSample("matching layers", samples.front(), matchOn)) ||
        failed(compilePrograms()) ||
        failed(runner.forEachSample("comparing", samples,
                                    [&](ArrayRef<Tensor> inputs) { return add(inputs); })))
      return failure();
    result.samples = samples.size();
    for (auto [index, distance] : llvm::enumerate(outputErrors))
      result.outputs.push_back({getOutputName(quantized, index), distance.get()});
    for (const Layer &layer : layers) {
      // A branch that no sample took has no error to tell.
      if (takesFlatInputs && layer.errorSoFar.isEmpty())
        continue;
      result.layers.push_back(describe(layer));
      if (layer.parts)
        llvm::append_range(result.layers, describeHiddenParts(layer, *layer.parts));
    }
    return std::move(result);
  }

private:
  struct Layer {
    MatchedLayer match;
    /// The `qc.quantize` ops between this layer's output and those of earlier layers.
    SmallVector<Operation *> roundings = {};
    Distance ownError = {}, errorSoFar = {};
    /// Set for an output that joins several tensors.
    std::optional<OutputParts> parts = {};
  };

  void findLayers(LayerMatching matching) {
    result.unmatched = matching.unmatchedProducts;
    DenseSet<Value> layerOutputs;
    for (const MatchedLayer &match : matching.matched)
      layerOutputs.insert(match.quantized);
    for (auto [index, ours, theirs] :
         llvm::enumerate(quantized.front().getTerminator()->getOperands(),
                         reference.front().getTerminator()->getOperands()))
      if (getElementTypeOrSelf(ours).isF32() && ours.getDefiningOp() &&
          layerOutputs.insert(ours).second)
        matching.matched.push_back(
            {"output '" + getOutputName(quantized, index) + "'", ours, theirs});
    outputErrors.resize(quantized.getNumResults());

    DenseMap<Value, ValueKind> kinds = classifyValues(quantized);
    for (const MatchedLayer &match : matching.matched) {
      Layer &layer = layers.emplace_back(Layer{match});
      llvm::SetVector<Operation *> ops;
      ops.insert(match.quantized.getDefiningOp());
      for (size_t next = 0; next < ops.size(); ++next) {
        for (Value operand : ops[next]->getOperands())
          if (operand.getDefiningOp() && !layerOutputs.contains(operand))
            ops.insert(operand.getDefiningOp());
        if (auto op = dyn_cast<QuantizeOp>(ops[next]);
            op && !op.getAxis() && llvm::all_of(op->getOperands(), canExpose)) {
          layer.roundings.push_back(op);
          observers.try_emplace(op, op, kinds);
        }
      }
    }
  }

  /// Compiles a copy in which each layer reads further inputs in place of the layers before it.
  /// Given the float model's values there, it shows each layer's own error.
  FailureOr<Program> compileIsolated(SmallVector<Value> exposed) {
    ModelCopy isolated(quantized);
    for (Value output : exposed)
      isolated.replaceByInput(output);
    // Also return each `qc.quantize`'s operands, as they are after those replacements.
    for (auto &[op, observer] : observers) {
      for (OpOperand &operand : isolated.copies.lookup(op)->getOpOperands()) {
        isolated.copies.map(operand.get(), operand.get());
        exposed.push_back(operand.get());
      }
    }
    isolated.expose(exposed);
    return runner.compile(std::move(isolated.module));
  }

  LogicalResult compilePrograms() {
    SmallVector<Value> ours, theirs;
    for (Layer &layer : layers) {
      // Only an output of the model can be a concatenation, since no layer ends in one.
      if (Value output = layer.match.reference;
          isJoined(output) && failed(layer.parts.emplace().compile(reference, output, runner)))
        return failure();
      ours.push_back(layer.match.quantized);
      theirs.push_back(layer.match.reference);
    }
    llvm::append_range(theirs, reference.front().getTerminator()->getOperands());
    auto keep = [](Program &program, FailureOr<Program> compiled) {
      if (succeeded(compiled))
        program = std::move(*compiled);
      return succeeded(compiled);
    };
    return success(keep(runReference, compileProbe(reference, theirs, runner)) &&
                   keep(runWhole, runner.compile(ModelCopy(quantized).module)) &&
                   keep(runProbed, compileProbe(quantized, ours, runner)) &&
                   keep(runIsolated, compileIsolated(ours)));
  }

  LogicalResult checkSizes(ArrayRef<Tensor> actual, ArrayRef<Tensor> expected,
                           function_ref<std::string(size_t)> getName) {
    for (auto [index, got] : llvm::enumerate(actual))
      if (got.size() != expected[index].size() && !takesFlatInputs)
        return emitError(UnknownLoc::get(quantized.getContext()))
               << getName(index) << " has " << got.size() << " elements, but "
               << expected[index].size() << " in the reference";
    return success();
  }

  LogicalResult add(ArrayRef<Tensor> inputs) {
    FailureOr<Tensors> expected = runReference(inputs);
    if (failed(expected))
      return failure();
    FailureOr<Tensors> outputs = runWhole(inputs);
    if (failed(outputs))
      return failure();
    FailureOr<Tensors> soFar = runProbed(inputs);
    if (failed(soFar))
      return failure();
    ArrayRef<Tensor> expectedOutputs = ArrayRef(*expected).drop_front(layers.size());
    for (auto [distance, actual, wanted] : llvm::zip(outputErrors, *outputs, expectedOutputs))
      distance.add(actual, wanted);
    // Where the two models went different ways, their layers have nothing to compare.
    auto isAsLong = [](const Tensor &a, const Tensor &b) { return a.size() == b.size(); };
    if (takesFlatInputs &&
        !llvm::equal(*soFar, ArrayRef(*expected).take_front(layers.size()), isAsLong)) {
      ++result.divergedSamples;
      return success();
    }
    if (failed(
            checkSizes(*outputs, expectedOutputs,
                       [&](size_t i) { return "output '" + getOutputName(quantized, i) + "'"; })) ||
        failed(checkSizes(*soFar, *expected, [&](size_t i) { return layers[i].match.name; })))
      return failure();

    Tensors arguments = inputs;
    for (auto [actual, wanted] : llvm::zip(*soFar, *expected))
      arguments.push_back(takesFlatInputs ? wanted.reshape(actual.size())
                                          : wanted.reshape(actual.getShape()));
    FailureOr<Tensors> alone = runIsolated(arguments);
    if (failed(alone))
      return failure();
    for (auto [index, layer] : llvm::enumerate(layers)) {
      layer.errorSoFar.add((*soFar)[index], (*expected)[index]);
      layer.ownError.add((*alone)[index], (*expected)[index]);
      if (layer.parts && isAsLong((*alone)[index], (*expected)[index]) &&
          failed(layer.parts->add(inputs, (*expected)[index], (*alone)[index], (*soFar)[index])))
        return failure();
    }
    ArrayRef<Tensor> operands = ArrayRef(*alone).drop_front(layers.size());
    for (auto &[op, observer] : observers) {
      observer.add(operands.take_front(op->getNumOperands()));
      operands = operands.drop_front(op->getNumOperands());
    }
    return success();
  }

  Comparison::Layer describe(const Layer &layer) {
    Comparison::Layer report = {layer.match.name, layer.ownError.get(), layer.errorSoFar.get()};
    for (Operation *op : layer.roundings) {
      Comparison::Rounding rounding = observers.find(op)->second.finish();
      report.clippedShare = std::max(report.clippedShare, rounding.clippedShare);
      if (!report.worstRounding || rounding.error > report.worstRounding->error)
        report.worstRounding = rounding;
    }
    report.advice = advise(report);
    return report;
  }

  /// Finds the coarsest `qc.quantize` that is applied to the concatenated parts together.
  std::optional<Comparison::Rounding> findJointRounding(const Layer &layer) {
    std::optional<Comparison::Rounding> coarsest;
    for (Operation *op : layer.roundings) {
      Comparison::Rounding rounding = observers.find(op)->second.finish();
      if (isJoined(op->getOperand(0)) && (!coarsest || rounding.step > coarsest->step))
        coarsest = rounding;
    }
    return coarsest;
  }

  /// A part gets a row of its own where the output's error would hide the part's.
  std::vector<Comparison::Layer> describeHiddenParts(const Layer &layer, const OutputParts &parts) {
    constexpr double kNotableError = 0.05, kTimesTheWhole = 4;
    const Comparison::Layer whole = describe(layer);
    std::optional<Comparison::Rounding> joint = findJointRounding(layer);
    std::vector<Comparison::Layer> rows;
    for (const OutputParts::Part &part : parts.getParts()) {
      if (part.nonzero == 0 ||
          part.ownError.get() < std::max(kNotableError, kTimesTheWhole * whole.ownError))
        continue;
      Comparison::Layer &row = rows.emplace_back(whole);
      row.name = part.name + " in " + whole.name;
      row.ownError = part.ownError.get();
      row.errorSoFar = part.errorSoFar.get();
      // Rounding to a grid is off by half a step at most, so a larger error has another cause.
      if (joint && part.ownError.getDifference() <= joint->step * std::sqrt(part.nonzero)) {
        row.worstRounding = joint;
        row.advice = adviseOnSharedScale(*joint, part.zeroed / part.nonzero);
      } else {
        row.advice = advise(row);
      }
    }
    return rows;
  }

  func::FuncOp quantized, reference;
  ModelRunner &runner;
  bool takesFlatInputs = hasControlFlow(quantized);
  std::vector<Layer> layers;
  llvm::MapVector<Operation *, RoundingObserver> observers;
  std::vector<Distance> outputErrors;
  Program runReference, runWhole, runProbed, runIsolated;
  Comparison result;
};

} // namespace

std::vector<const Comparison::Layer *> Comparison::getWorstLayers(size_t count) const {
  std::vector<const Layer *> worst;
  llvm::append_range(worst, llvm::make_pointer_range(layers));
  llvm::sort(worst, [](const Layer *a, const Layer *b) {
    return std::pair(-a->ownError, a) < std::pair(-b->ownError, b);
  });
  worst.resize(std::min(count, worst.size()));
  return worst;
}

FailureOr<Comparison> qc::compare(func::FuncOp quantized, func::FuncOp reference,
                                  ModelRunner &runner) {
  if (failed(checkSamePorts(quantized, reference)))
    return failure();
  return Comparer(quantized, reference, runner).run();
}
