#include "Image.h"

#include "Variant.h"

#include "quantc/Analysis/CacheReach.h"
#include "quantc/CodeGen/Emit/Sizes.h"
#include "quantc/CodeGen/Object/Object.h"
#include "quantc/Dialect/Generation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

static_assert(kMaxRank == QC_MAX_RANK);
static_assert(llvm::endianness::native == llvm::endianness::little,
              "records and weights are copied as they are in memory");

qc_type_t qc::getRuntimeType(Type element) {
  auto type = QC_F32;
  while (getElementName(element) != qc_type_name(type))
    type = static_cast<qc_type_t>(type + 1);
  return type;
}

static qc_port_record_t describePort(TableWriter &tables, StringRef name, Type type) {
  Dims dims = getDims(type);
  Type element = getElementTypeOrSelf(type);
  qc_port_record_t port = {};
  port.name = tables.addString(name);
  port.type = getRuntimeType(element);
  port.rank = dims.size();
  port.bytes = tables.sizes.add(product(dims) * getByteWidth(element));
  for (auto [axis, dim] : llvm::enumerate(dims)) {
    port.shape[axis] = tables.sizes.add(dim);
    port.size_names[axis] = tables.addString(dim.getLabel());
    if (!tables.sizes.findLateSymbols(dim).empty())
      port.late_axes |= 1U << axis;
  }
  return port;
}

static qc_array_t writeInputs(TableWriter &tables, plan::SignatureOp signature) {
  std::vector<qc_port_record_t> inputs;
  for (auto port : signature.getOps<plan::InputPortOp>()) {
    inputs.push_back(describePort(tables, port.getLabel(), port.getType()));
    Dims dims = getDims(port.getType());
    for (auto [axis, size, given] :
         llvm::enumerate(dims, port.getGiven() ? port.getGiven()->toDims() : dims)) {
      if (size != given) {
        inputs.back().broadcast_axes |= 1U << axis;
        inputs.back().given_shape[axis] = tables.sizes.add(given);
      }
    }
  }
  return tables.addArray(inputs);
}

static qc_array_t writeOutputs(TableWriter &tables, plan::SignatureOp signature) {
  std::vector<qc_port_record_t> outputs;
  for (auto port : signature.getOps<plan::OutputPortOp>())
    outputs.push_back(describePort(tables, port.getLabel(), port.getType()));
  return tables.addArray(outputs);
}

static qc_array_t writeStates(TableWriter &tables, plan::SignatureOp signature) {
  auto addSize = [&](DimAttr size) { return tables.sizes.add(size.getValue()); };
  std::vector<qc_state_record_t> states;
  for (auto port : signature.getOps<plan::StatePortOp>()) {
    qc_size_id_t none = tables.sizes.add(0);
    uint32_t kind =
        port.getKind() == plan::StateKind::Constant ? QC_STATE_CONSTANT : QC_STATE_REPLACED;
    auto reach = port->getAttrOfType<IntegerAttr>(kReachAttr);
    if (plan::GrowthAttr growth = port.getGrowthAttr())
      states.push_back({QC_STATE_CACHE, addSize(port.getBytes()), addSize(growth.getSegments()),
                        addSize(growth.getSegmentBytes()), addSize(growth.getStepBytes()),
                        static_cast<uint32_t>(growth.getStepPositions()),
                        static_cast<uint32_t>(reach ? reach.getInt() : 0)});
    else
      states.push_back({kind, addSize(port.getBytes()), none, none, none, 0, 0});
  }
  return tables.addArray(states);
}

static qc_generator_t writeGenerator(TableWriter &tables, plan::GeneratorOp op) {
  auto write = [&](ArrayRef<int64_t> list) { return tables.addArray(list.vec()); };
  qc_generator_t generator = {};
  generator.context_length = op.getContextLength();
  generator.first_prefill_chunk = op.getFirstPrefillChunk();
  generator.later_prefill_chunk = op.getLaterPrefillChunk();
  generator.is_causal = op->hasAttr(kCausalAttr);
  generator.batching = op.getBatchesFirstRuns()   ? QC_BATCH_ALL_RUNS
                       : op.getBatchesLaterRuns() ? QC_BATCH_LATER_RUNS
                                                  : QC_BATCH_NO_RUNS;
  generator.chains_runs = op.getChainsRuns();
  generator.new_tokens = kNewTokensInput;
  generator.earlier_tokens = kEarlierTokensInput;
  generator.optional_mask = op.getOptionalMask().value_or(QC_NO_INPUT);
  std::vector<uint32_t> encoderInputs;
  auto inputs = llvm::range_size(op.getParentOp().getOps<plan::InputPortOp>());
  for (uint32_t input = kFirstEncoderInput; input < inputs; ++input)
    encoderInputs.push_back(input);
  generator.encoder_inputs = tables.addArray(encoderInputs);
  generator.states = writeStates(tables, op.getParentOp());
  if (auto switches = op->getAttrOfType<DenseI64ArrayAttr>(kSwitchesAttr))
    generator.switches = write(switches);

  TokenRules rules = TokenRules::of(op);
  generator.start = write(rules.start);
  generator.forced_second = write(rules.forcedSecond);
  generator.ends = write(rules.ends);
  generator.suppressed_first = write(rules.suppressedFirst);
  std::vector<qc_array_t> forbidden;
  llvm::transform(rules.forbidden, std::back_inserter(forbidden), write);
  generator.forbidden = tables.addArray(forbidden);
  return generator;
}

FailureOr<Image> codegen::buildImage(ModuleOp module, Architecture architecture) {
  plan::SignatureOp signature = plan::getSignature(module);
  if (!signature)
    return failure();
  TableWriter tables(signature);
  qc_tables_t header = {};
  header.inputs = writeInputs(tables, signature);
  header.outputs = writeOutputs(tables, signature);
  for (auto generator : signature.getOps<plan::GeneratorOp>())
    header.generator = writeGenerator(tables, generator);

  std::vector<qc_requirement_t> requirements;
  for (auto requirement : signature.getOps<plan::RequirementOp>())
    requirements.push_back({tables.sizes.add(requirement.getMargin().getValue()),
                            tables.addString(requirement.getMessage())});
  header.requirements = tables.addArray(requirements);

  std::vector<qc_variant_t> variants;
  for (plan::VariantOp variant : module.getOps<plan::VariantOp>()) {
    FailureOr<qc_variant_t> record = writeVariant(variant, tables);
    if (failed(record))
      return failure();
    variants.push_back(*record);
  }
  header.variants = tables.addArray(variants);

  std::vector<qc_target_cap_t> caps;
  for (const Target &target : getAllTargets())
    if (target.machine.architecture == architecture)
      caps.push_back({tables.addString(target.name), target.machine.features});
  header.caps = tables.addArray(caps);
  header.sizes = tables.addArray(tables.sizes.getRules().vec());
  std::memcpy(tables.image.tables.data(), &header, sizeof header);
  return std::move(tables.image);
}
