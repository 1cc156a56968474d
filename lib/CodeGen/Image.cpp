#include "Image.h"

#include "quantc/CodeGen/CodeGen.h"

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

ImageBuilder::ImageBuilder(func::FuncOp function, SizeTable &sizes, const SymbolValues &likelySizes)
    : function(function), sizes(sizes), likelySizes(likelySizes) {
  image.tables.resize(sizeof(qc_tables_t));
}

template <typename T>
qc_array_t ImageBuilder::addArray(const std::vector<T> &records) {
  static_assert(std::has_unique_object_representations_v<T>, "padding would vary between runs");
  auto offset = static_cast<qc_offset_t>(llvm::alignTo(image.tables.size(), alignof(T)));
  image.tables.resize(offset);
  image.tables.append(reinterpret_cast<const char *>(records.data()), records.size() * sizeof(T));
  return {offset, static_cast<uint32_t>(records.size())};
}

qc_offset_t ImageBuilder::addString(StringRef text) {
  auto [entry, isNew] = strings.try_emplace(text, image.tables.size());
  if (isNew)
    image.tables.append(text).push_back('\0');
  return entry->second;
}

uint32_t ImageBuilder::addKernel(func::FuncOp kernel) {
  auto [entry, isNew] = kernelIds.try_emplace(kernel.getName(), image.kernels.size());
  if (isNew)
    image.kernels.push_back(kernel.getName().str());
  return entry->second;
}

void ImageBuilder::addVariant(const Target &target, ArrayRef<Step> steps,
                              ArrayRef<Step> bareLoops) {
  ArenaLayout arena = planArena(steps, sizes, likelySizes);
  auto locate = [&](const Buffer *buffer) -> qc_argument_t {
    if (buffer->place == Buffer::Place::Arena)
      return {QC_IN_ARENA, arena.slotOf.at(buffer)};
    if (buffer->place == Buffer::Place::Weights)
      return {QC_IN_WEIGHTS, image.weights.add(buffer->data)};
    if (buffer->place == Buffer::Place::Input)
      return {QC_IN_INPUT, buffer->index};
    return {QC_IN_OUTPUT, buffer->index};
  };

  std::vector<qc_argument_t> arguments;
  std::vector<qc_step_t> records;
  for (const Step &step : steps) {
    records.push_back({addKernel(step.function), static_cast<uint32_t>(arguments.size()),
                       sizes.add(product(step.grid)), sizes.add(step.work.cycles),
                       sizes.add(step.scratchBytes), addString(step.failure),
                       addString(step.work.name), sizes.add(step.work.int8Macs),
                       sizes.add(step.work.floatMacs)});
    llvm::transform(step.arguments, std::back_inserter(arguments), locate);
  }
  std::vector<qc_bare_loop_t> loops;
  for (const Step &loop : bareLoops)
    loops.push_back({addKernel(loop.function), loop.work.int8Macs == 0 ? QC_F32 : QC_I8,
                     evaluateDim(loop.work.int8Macs + loop.work.floatMacs, {})});
  variants.push_back({addString(target.name), target.machine.features, addArray(arena.slotBytes),
                      addArray(arguments), addArray(records), addArray(loops)});
}

qc_port_record_t ImageBuilder::describePort(StringRef name, Type type) {
  Dims dims = getDims(type);
  Type element = getElementTypeOrSelf(type);
  qc_port_record_t port = {addString(name),
                           getRuntimeType(element),
                           static_cast<uint32_t>(dims.size()),
                           sizes.add(product(dims) * getByteWidth(element)),
                           {},
                           {},
                           /*broadcast_axes=*/0,
                           {}};
  for (auto [axis, dim] : llvm::enumerate(dims)) {
    port.shape[axis] = sizes.add(dim);
    port.size_names[axis] = addString(dim.getLabel());
  }
  return port;
}

Image ImageBuilder::finish(Architecture architecture) {
  std::vector<qc_port_record_t> inputs, outputs;
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
    inputs.push_back(describePort(getInputName(function, index), type));
    for (auto [axis, size, given] : llvm::enumerate(getDims(type), getGivenDims(function, index)))
      if (size != given) {
        inputs.back().broadcast_axes |= 1U << axis;
        inputs.back().given_shape[axis] = sizes.add(given);
      }
  }
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    outputs.push_back(describePort(getOutputName(function, index), type));
  std::vector<qc_requirement_t> requirements;
  for (const Requirement &requirement : collectRequirements(function))
    requirements.push_back({sizes.add(requirement.margin), addString(requirement.message)});
  std::vector<qc_target_cap_t> caps;
  for (const Target &target : getAllTargets())
    if (target.machine.architecture == architecture)
      caps.push_back({addString(target.name), target.machine.features});

  qc_tables_t header = {
      addArray(inputs),       addArray(outputs),  addArray(sizes.getRules().vec()),
      addArray(requirements), addArray(variants), addArray(caps)};
  std::memcpy(image.tables.data(), &header, sizeof header);
  return std::move(image);
}
