#include "Calibrate/Diversity.h"

#include "llvm/Support/xxhash.h"

#include <set>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// With fewer distinct inputs than this, later inputs are likely to exceed the calibrated ranges.
static constexpr size_t kEnoughInputs = 8;

using Fingerprint = std::vector<uint64_t>;

/// Whether each input has one value throughout. A scalar is no evidence of that.
static bool isConstant(ArrayRef<Tensor> inputs) {
  return llvm::any_of(inputs, [](const Tensor &input) { return input.size() != 1; }) &&
         llvm::all_of(inputs, [](const Tensor &input) {
           return input.allOf([&](double value) { return value == input.getNumber(0); });
         });
}

/// Hashes row `row` of a batch of `rows`. An input without that batch axis is hashed whole.
static Fingerprint takeFingerprint(ArrayRef<Tensor> inputs, int64_t row = 0, int64_t rows = 1) {
  Fingerprint hashes;
  for (const Tensor &input : inputs) {
    StringRef bytes(input.getBytes().data(), input.getBytes().size());
    if (input.getRank() > 0 && input.getShape().front() == rows)
      bytes = bytes.substr(row * (bytes.size() / rows), bytes.size() / rows);
    hashes.push_back(llvm::xxh3_64bits(bytes));
  }
  return hashes;
}

FailureOr<SampleDiversity> quantizer::measureDiversity(ModelRunner &runner) {
  SmallVector<size_t> all = runner.listSamples();
  SampleDiversity diversity;
  std::set<Fingerprint> samples, rows;
  const size_t *next = all.begin();
  auto visit = [&](ArrayRef<Tensor> inputs) {
    size_t sample = *next++;
    if (isConstant(inputs)) {
      diversity.constant.push_back(sample);
      return success();
    }
    // A duplicate could be both held out and calibrated on, which would understate the error.
    if (samples.insert(takeFingerprint(inputs)).second)
      diversity.distinct.push_back(sample);
    int64_t count = inputs.empty() || inputs[0].getRank() < 2 ? 1 : inputs[0].getShape()[0];
    for (int64_t row = 0; row < count && rows.size() < kEnoughInputs; ++row)
      rows.insert(takeFingerprint(inputs, row, count));
    return success();
  };
  if (failed(runner.forEachSample("reading", all, visit)))
    return failure();
  diversity.distinctInputs = rows.size();
  return diversity;
}

bool SampleDiversity::isEnoughForRanges() const {
  return distinctInputs >= kEnoughInputs && distinct.size() > 1;
}

LogicalResult quantizer::checkDiversity(const SampleDiversity &diversity,
                                        const QuantizerOptions &options, Location loc,
                                        const ModelRunner &runner) {
  StringRef otherWay = options.blockBits ? "no samples at all" : "use --dynamic";
  if (diversity.distinct.empty())
    return emitError(runner.getLoc(diversity.constant.front()))
           << "every sample is constant, which says nothing of real inputs; give real ones, or "
           << otherWay;
  if (diversity.distinctInputs < 2)
    return emitError(loc) << "the samples hold only one different input, which cannot calibrate "
                          << "a model; give a few dozen, or " << otherWay;
  if (size_t count = diversity.constant.size())
    emitWarning(runner.getLoc(diversity.constant.front()))
        << "the sample is constant, so it is left out"
        << (count > 1 ? ", with " + std::to_string(count - 1) + " more" : "")
        << "; check how the samples were saved";
  if (!diversity.isEnoughForRanges() && !options.blockBits)
    emitWarning(loc) << "too few samples to fix any range, so each layer scales its input as it "
                     << "runs, which is slower; give at least " << kEnoughInputs
                     << " different ones";
  return success();
}
