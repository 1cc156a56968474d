// Tells whether the samples differ enough from each other to calibrate a model.

#include "Recipe.h"
#include "llvm/Support/xxhash.h"

#include <set>

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::quantizer;

/// Fewer different inputs than this give ranges that later ones will leave.
static constexpr size_t kEnoughInputs = 8;

using Fingerprint = std::vector<uint64_t>;

/// Whether each input has one value throughout. A scalar is no evidence of that.
static bool isConstant(ArrayRef<Tensor> inputs) {
  return llvm::any_of(inputs, [](const Tensor &input) { return input.size() != 1; }) &&
         llvm::all_of(inputs, [](const Tensor &input) {
           return input.allOf([&](double value) { return value == input.getNumber(0); });
         });
}

/// Of one of `rows` rows of a batch. An input without that batch counts as a whole.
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

FailureOr<Variety> quantizer::measureVariety(Workbench &workbench) {
  SmallVector<size_t> all = workbench.listSamples();
  Variety variety;
  std::set<Fingerprint> samples, rows;
  const size_t *next = all.begin();
  auto visit = [&](ArrayRef<Tensor> inputs) {
    size_t sample = *next++;
    if (isConstant(inputs)) {
      variety.constant.push_back(sample);
      return success();
    }
    // A copy of a held-out sample among the others would flatter the model.
    if (samples.insert(takeFingerprint(inputs)).second)
      variety.different.push_back(sample);
    int64_t count = inputs.empty() || inputs[0].getRank() < 2 ? 1 : inputs[0].getShape()[0];
    for (int64_t row = 0; row < count && rows.size() < kEnoughInputs; ++row)
      rows.insert(takeFingerprint(inputs, row, count));
    return success();
  };
  if (failed(workbench.forEachSample("reading", all, visit)))
    return failure();
  variety.differentInputs = rows.size();
  return variety;
}

bool Variety::showsRanges() const {
  return differentInputs >= kEnoughInputs && different.size() > 1;
}

LogicalResult quantizer::checkVariety(const Variety &variety, const QuantizerOptions &options,
                                      Location loc, const Workbench &workbench) {
  StringRef otherWay = options.hasInt4Weights ? "no samples at all" : "use --dynamic";
  if (variety.different.empty())
    return emitError(workbench.getLoc(variety.constant.front()))
           << "every sample is constant, which says nothing of real inputs; give real ones, or "
           << otherWay;
  if (variety.differentInputs < 2)
    return emitError(loc) << "the samples hold only one different input, which cannot calibrate "
                          << "a model; give a few dozen, or " << otherWay;
  if (size_t count = variety.constant.size())
    emitWarning(workbench.getLoc(variety.constant.front()))
        << "the sample is constant, so it is left out"
        << (count > 1 ? ", with " + std::to_string(count - 1) + " more" : "")
        << "; check how the samples were saved";
  if (!variety.showsRanges() && !options.hasInt4Weights)
    emitWarning(loc) << "too few samples to fix any range, so each layer scales its input as it "
                     << "runs, which is slower; give at least " << kEnoughInputs
                     << " different ones";
  return success();
}
