#include "Image.h"

#include "quantc/CodeGen/Emit/Sizes.h"
#include "quantc/CodeGen/Object/Object.h"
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

namespace {

class ImageBuilder {
public:
  explicit ImageBuilder(plan::SignatureOp signature)
      : signature(signature), sizes(makeSizeTable(signature)) {
    image.tables.resize(sizeof(qc_tables_t));
  }

  LogicalResult addVariant(plan::VariantOp variant);
  Image finish(Architecture architecture);

private:
  /// The lists of the variant that is being added.
  struct Lists {
    std::vector<qc_size_id_t> slots;
    std::vector<qc_argument_t> arguments;
    std::vector<qc_dispatch_t> dispatches;
    std::vector<qc_bare_loop_t> bareLoops;
    DenseMap<Value, qc_argument_t> buffers;
  };

  template <typename T>
  qc_array_t addArray(const std::vector<T> &records);
  qc_offset_t addString(StringRef text);
  uint32_t addKernel(StringRef function);
  qc_port_record_t describePort(StringRef name, Type type);
  LogicalResult add(Operation *op, Lists &lists);
  LogicalResult addAlloc(plan::AllocOp op, Lists &lists);
  LogicalResult addDispatch(plan::DispatchOp op, Lists &lists);

  plan::SignatureOp signature;
  SizeTable sizes;
  Image image;
  std::vector<qc_variant_t> variants;
  llvm::StringMap<qc_offset_t> strings;
  llvm::StringMap<uint32_t> kernelIds;
  DenseMap<Attribute, uint64_t> weightOffsets;
};

} // namespace

template <typename T>
qc_array_t ImageBuilder::addArray(const std::vector<T> &records) {
  static_assert(std::has_unique_object_representations_v<T>, "padding would vary between compiles");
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

uint32_t ImageBuilder::addKernel(StringRef function) {
  auto [entry, isNew] = kernelIds.try_emplace(function, image.kernels.size());
  if (isNew)
    image.kernels.push_back(function.str());
  return entry->second;
}

LogicalResult ImageBuilder::addAlloc(plan::AllocOp op, Lists &lists) {
  std::optional<uint32_t> slot = op.getSlot();
  if (!slot)
    return op.emitOpError("has no slot; run plan-assign-slots");
  qc_size_id_t none = sizes.add(0), bytes = sizes.add(op.getBytes().getValue());
  if (*slot >= lists.slots.size())
    lists.slots.resize(*slot + 1, none);
  qc_size_id_t &largest = lists.slots[*slot];
  largest =
      largest == none || largest == bytes ? bytes : sizes.combine(QC_SIZE_MAX, largest, bytes);
  lists.buffers[op] = {QC_IN_ARENA, none, *slot};
  return success();
}

LogicalResult ImageBuilder::addDispatch(plan::DispatchOp op, Lists &lists) {
  plan::LaunchAttr launch = op.getLaunchAttr();
  if (!launch)
    return op.emitOpError("has no function; run plan-emit-kernels");
  auto add = [&](DimAttr size) { return sizes.add(size.getValue()); };
  lists.dispatches.push_back({addKernel(op.getKernel()),
                              static_cast<uint32_t>(lists.arguments.size()), add(launch.getTasks()),
                              add(launch.getCycles()), add(launch.getScratch()),
                              addString(op.getMessage().value_or("")), addString(op.getLabel()),
                              add(launch.getInt8()), add(launch.getF32())});
  for (OpOperand &buffer : op->getOpOperands()) {
    qc_argument_t &argument = lists.arguments.emplace_back(lists.buffers.at(buffer.get()));
    if (DimsAttr offsets = op.getOffsetsAttr())
      argument.offset = add(offsets.getElements()[buffer.getOperandNumber()]);
  }
  return success();
}

LogicalResult ImageBuilder::add(Operation *op, Lists &lists) {
  auto declare = [&](uint32_t place, uint64_t index) {
    lists.buffers[op->getResult(0)] = {place, sizes.add(0), index};
    return success();
  };
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](plan::InputOp input) { return declare(QC_IN_INPUT, input.getIndex()); })
      .Case([&](plan::OutputOp output) { return declare(QC_IN_OUTPUT, output.getIndex()); })
      .Case([&](plan::WeightsOp weights) {
        auto [entry, isNew] = weightOffsets.try_emplace(weights.getValue());
        if (isNew)
          entry->second = image.weights.add(Tensor::fromAttr(weights.getValue()));
        return declare(QC_IN_WEIGHTS, entry->second);
      })
      .Case([&](plan::AllocOp alloc) { return addAlloc(alloc, lists); })
      .Case([&](plan::DispatchOp dispatch) { return addDispatch(dispatch, lists); })
      .Case([&](plan::BareLoopOp loop) {
        lists.bareLoops.push_back({addKernel(loop.getKernel()),
                                   loop.getElement().isF32() ? QC_F32 : QC_I8, loop.getMacs()});
        return success();
      })
      .Default([](Operation *other) { return other->emitOpError("has no record in the tables"); });
}

LogicalResult ImageBuilder::addVariant(plan::VariantOp variant) {
  const Target *target = getTargetOf(variant);
  if (!target)
    return failure();
  Lists lists;
  for (Operation &op : *variant.getBody())
    if (failed(add(&op, lists)))
      return failure();
  variants.push_back({addString(target->name), target->machine.features, addArray(lists.slots),
                      addArray(lists.arguments), addArray(lists.dispatches),
                      addArray(lists.bareLoops)});
  return success();
}

qc_port_record_t ImageBuilder::describePort(StringRef name, Type type) {
  Dims dims = getDims(type);
  Type element = getElementTypeOrSelf(type);
  qc_port_record_t port = {};
  port.name = addString(name);
  port.type = getRuntimeType(element);
  port.rank = dims.size();
  port.bytes = sizes.add(product(dims) * getByteWidth(element));
  for (auto [axis, dim] : llvm::enumerate(dims)) {
    port.shape[axis] = sizes.add(dim);
    port.size_names[axis] = addString(dim.getLabel());
  }
  return port;
}

Image ImageBuilder::finish(Architecture architecture) {
  std::vector<qc_port_record_t> inputs, outputs;
  for (auto port : signature.getOps<plan::InputPortOp>()) {
    inputs.push_back(describePort(port.getLabel(), port.getType()));
    Dims dims = getDims(port.getType());
    for (auto [axis, size, given] :
         llvm::enumerate(dims, port.getGiven() ? port.getGiven()->toDims() : dims)) {
      if (size != given) {
        inputs.back().broadcast_axes |= 1U << axis;
        inputs.back().given_shape[axis] = sizes.add(given);
      }
    }
  }
  for (auto port : signature.getOps<plan::OutputPortOp>())
    outputs.push_back(describePort(port.getLabel(), port.getType()));
  std::vector<qc_requirement_t> requirements;
  for (auto requirement : signature.getOps<plan::RequirementOp>())
    requirements.push_back(
        {sizes.add(requirement.getMargin().getValue()), addString(requirement.getMessage())});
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

FailureOr<Image> codegen::buildImage(ModuleOp module, Architecture architecture) {
  plan::SignatureOp signature = plan::getSignature(module);
  if (!signature)
    return failure();
  ImageBuilder builder(signature);
  for (plan::VariantOp variant : module.getOps<plan::VariantOp>())
    if (failed(builder.addVariant(variant)))
      return failure();
  return builder.finish(architecture);
}
