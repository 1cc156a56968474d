#include "Variant.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

namespace {

class VariantWriter {
public:
  explicit VariantWriter(TableWriter &tables) : tables(tables), sizes(tables.sizes) {}

  LogicalResult add(Block &block) {
    return success(llvm::all_of(block, [&](Operation &op) { return succeeded(add(&op)); }));
  }

  qc_variant_t finish(const Target &target) {
    // Only now does the table have all the sizes that a symbol can change.
    for (const auto &[position, symbols] : changes)
      instructions[position].dependents = tables.addArray(sizes.findDependents(symbols));
    for (qc_loop_record_t &loop : loops)
      if (instructions[loop.end].action == QC_DO_NEXT_STEP)
        loop.dependents_of_threads = tables.addArray(sizes.findDependents(loop.threads));
    return {tables.addString(target.name), target.machine.features,
            tables.addArray(slots),        lateSlots,
            tables.addArray(arguments),    tables.addArray(dispatches),
            tables.addArray(instructions), tables.addArray(bareLoops),
            tables.addArray(loops)};
  }

private:
  qc_size_id_t addSize(DimAttr size) { return sizes.add(size.getValue()); }
  uint32_t getLateSlot(Value buffer) const { return buffers.at(buffer).index; }

  /// Appends an instruction, with `first` and `second` in its two unions. Returns its position.
  uint32_t instruct(uint32_t action, uint32_t first = 0, uint32_t second = 0,
                    StringRef message = "", const std::vector<qc_pair_t> &pairs = {}) {
    instructions.push_back(
        {action, {first}, {second}, tables.addString(message), tables.addArray(pairs), {}});
    return instructions.size() - 1;
  }

  LogicalResult add(Operation *op) {
    auto declare = [&](uint32_t place, uint64_t index) {
      buffers[op->getResult(0)] = {place, sizes.add(0), index};
      return success();
    };
    if (isa<plan::GrowOp, plan::SwapOp, plan::PublishOp>(op) &&
        llvm::any_of(op->getOperands(), [&](Value v) { return buffers.at(v).place != QC_IN_LATE; }))
      return op->emitOpError("expects late buffers");
    return TypeSwitch<Operation *, LogicalResult>(op)
        .Case([&](plan::InputOp input) { return declare(QC_IN_INPUT, input.getIndex()); })
        .Case([&](plan::OutputOp output) { return declare(QC_IN_OUTPUT, output.getIndex()); })
        .Case([&](plan::StateOp state) {
          return declare(QC_IN_STATE, 2 * state.getIndex() + (state.getNext() ? 1 : 0));
        })
        .Case([&](plan::WeightsOp weights) {
          return declare(QC_IN_WEIGHTS, tables.addWeights(weights.getValue()));
        })
        .Case<plan::AllocOp, plan::DispatchOp, plan::TogetherOp, plan::IfOp, plan::WhileOp,
              plan::RaggedLoopOp, plan::BatchLoopOp>([&](auto known) { return addOp(known); })
        .Case<plan::BareLoopOp, plan::ReadSizeOp, plan::SetSizesOp, plan::CheckOp, plan::GrowOp,
              plan::SwapOp, plan::PublishOp>([&](auto known) {
          addOp(known);
          return success();
        })
        .Default(
            [](Operation *other) { return other->emitOpError("has no record in the tables"); });
  }

  LogicalResult addOp(plan::AllocOp op) {
    std::optional<uint32_t> slot = op.getSlot();
    if (!slot)
      return op.emitOpError("has no slot; run plan-assign-slots");
    qc_size_id_t none = sizes.add(0), bytes = addSize(op.getBytes());
    if (!op.getLate() &&
        (op->getParentOfType<plan::RaggedLoopOp>() || op->getParentOfType<plan::BatchLoopOp>()))
      return op.emitOpError("must be late, since it lies in a ragged loop");
    buffers[op] = {op.getLate() ? QC_IN_LATE : QC_IN_ARENA, none, *slot};
    if (op.getLate()) {
      lateSlots = std::max(lateSlots, *slot + 1);
      instruct(QC_DO_ALLOCATE, *slot, bytes, getNodeName(op));
      return success();
    }
    if (*slot >= slots.size())
      slots.resize(*slot + 1, none);
    qc_size_id_t &largest = slots[*slot];
    largest =
        largest == none || largest == bytes ? bytes : sizes.combine(QC_SIZE_MAX, largest, bytes);
    return success();
  }

  LogicalResult addOp(plan::DispatchOp op) {
    plan::LaunchAttr launch = op.getLaunchAttr();
    if (!launch)
      return op.emitOpError("has no function; run plan-emit-kernels");
    instruct(QC_DO_DISPATCH, dispatches.size());
    dispatches.push_back({tables.addKernel(op.getKernel()), static_cast<uint32_t>(arguments.size()),
                          op->getNumOperands(), addSize(launch.getTasks()),
                          addSize(launch.getCycles()), addSize(launch.getScratch()),
                          tables.addString(op.getMessage().value_or("")),
                          tables.addString(op.getLabel()), addSize(launch.getInt8()),
                          addSize(launch.getInt16()), addSize(launch.getF32())});
    for (OpOperand &buffer : op->getOpOperands()) {
      qc_argument_t &argument = arguments.emplace_back(buffers.at(buffer.get()));
      if (DimsAttr offsets = op.getOffsetsAttr())
        argument.offset = addSize(offsets.getElements()[buffer.getOperandNumber()]);
    }
    return success();
  }

  LogicalResult addOp(plan::TogetherOp op) {
    size_t first = instructions.size();
    if (failed(add(*op.getBody())))
      return failure();
    for (size_t at : llvm::seq(first, instructions.size()))
      instructions[at].followers = instructions.size() - 1 - at;
    return success();
  }

  void landHere(uint32_t jump) { instructions[jump].destination = instructions.size(); }

  LogicalResult addOp(plan::IfOp op) {
    uint32_t toElse = instruct(QC_DO_JUMP_UNLESS, 0, addSize(op.getCondition()));
    if (failed(add(op.getThenRegion().front())))
      return failure();
    uint32_t toEnd = instruct(QC_DO_JUMP_UNLESS, 0, sizes.add(0));
    landHere(toElse);
    if (failed(add(op.getElseRegion().front())))
      return failure();
    landHere(toEnd);
    return success();
  }

  LogicalResult addOp(plan::WhileOp op) {
    uint32_t test = instruct(QC_DO_JUMP_UNLESS, 0, addSize(op.getCondition()));
    if (failed(add(*op.getBody())))
      return failure();
    instruct(QC_DO_JUMP_UNLESS, test, sizes.add(0));
    landHere(test);
    return success();
  }

  template <typename Loop>
  qc_loop_record_t describeSteps(Loop op) {
    auto addSymbol = [&](StringRef name) { return sizes.add(Dim::symbol(name)); };
    qc_loop_record_t loop = {};
    loop.counter = addSymbol(op.getCounter());
    loop.start = addSymbol(op.getStart());
    loop.length = addSymbol(op.getLength());
    loop.threads = sizes.add(getThreadCount());
    return loop;
  }

  /// Adds the body after the instruction `first`, and ends it with the action `next`.
  LogicalResult addLoop(qc_loop_record_t &loop, uint32_t first, Block &body, uint32_t next) {
    if (failed(add(body)))
      return failure();
    loop.body = first + 1;
    loop.end = instruct(next);
    instructions[first].loop = instructions[loop.end].loop = loops.size();
    loops.push_back(loop);
    return success();
  }

  LogicalResult addOp(plan::RaggedLoopOp op) {
    qc_loop_record_t loop = describeSteps(op);
    loop.offsets = arguments.size();
    arguments.emplace_back(buffers.at(op.getBuffer())).offset = addSize(op.getOffset());
    loop.count = addSize(op.getCount());
    loop.total = addSize(op.getTotal());
    loop.is_innermost =
        collectOps<plan::RaggedLoopOp>(op).size() == 1 && collectOps<plan::WhileOp>(op).empty();
    uint32_t first = instruct(QC_DO_FIRST_STEP, 0, 0, op.getMessage());
    if (failed(addLoop(loop, first, *op.getBody(), QC_DO_NEXT_STEP)))
      return failure();
    changes[first] = changes[loop.end] = {loop.counter, loop.start, loop.length};
    return success();
  }

  LogicalResult addOp(plan::BatchLoopOp op) {
    qc_loop_record_t loop = describeSteps(op);
    return addLoop(loop, instruct(QC_DO_FIRST_RUN), *op.getBody(), QC_DO_NEXT_RUN);
  }

  void addOp(plan::BareLoopOp op) {
    Type element = op.getElement();
    qc_type_t type = element.isF32() ? QC_F32 : element.isInteger(16) ? QC_I16 : QC_I8;
    bareLoops.push_back({tables.addKernel(op.getKernel()), type, op.getMacs()});
  }

  void addOp(plan::ReadSizeOp op) {
    qc_size_id_t symbol = sizes.add(Dim::symbol(op.getSymbol()));
    changes[instruct(op.getElement().isInteger(1) ? QC_DO_READ_TRUTH : QC_DO_READ_SIZE,
                     arguments.size(), symbol, op.getMessage())] = {symbol};
    arguments.emplace_back(buffers.at(op.getBuffer())).offset = addSize(op.getOffset());
  }

  void addOp(plan::SetSizesOp op) {
    std::vector<qc_pair_t> pairs;
    for (auto [name, value] : llvm::zip_equal(op.getSymbols().getAsValueRange<StringAttr>(),
                                              op.getValues().getElements())) {
      // A value may be another of the symbols. Adding zero keeps its old value until all are set.
      qc_size_id_t symbol = sizes.add(Dim::symbol(name)), source = addSize(value);
      pairs.push_back({symbol, sizes.combine(QC_SIZE_ADD, source, sizes.add(0))});
    }
    changes[instruct(QC_DO_SET_SIZES, 0, 0, op.getLabel().str() + ": a size does not fit 64 bits",
                     pairs)] =
        llvm::map_to_vector(pairs, [](const qc_pair_t &pair) { return pair.first; });
  }

  void addOp(plan::CheckOp op) {
    qc_size_id_t margin = addSize(op.getMargin());
    std::vector<qc_pair_t> pairs;
    for (const Dim &symbol : sizes.findLateSymbols(op.getMargin().getValue()))
      pairs.push_back({sizes.add(symbol), tables.addString(symbol.getLabel())});
    instruct(QC_DO_CHECK, 0, margin, op.getMessage(), pairs);
  }

  void addOp(plan::GrowOp op) {
    instruct(QC_DO_GROW, getLateSlot(op.getBuffer()), addSize(op.getBytes()), getNodeName(op));
  }

  void addOp(plan::SwapOp op) {
    instruct(QC_DO_SWAP, getLateSlot(op.getFirst()), getLateSlot(op.getSecond()));
  }

  void addOp(plan::PublishOp op) {
    instruct(QC_DO_PUBLISH, getLateSlot(op.getBuffer()), op.getIndex());
  }

  TableWriter &tables;
  SizeTable &sizes;
  std::vector<qc_size_id_t> slots;
  uint32_t lateSlots = 0;
  std::vector<qc_argument_t> arguments;
  std::vector<qc_dispatch_t> dispatches;
  std::vector<qc_instruction_t> instructions;
  std::vector<qc_bare_loop_t> bareLoops;
  std::vector<qc_loop_record_t> loops;
  DenseMap<Value, qc_argument_t> buffers;
  /// The symbols that an instruction sets.
  std::map<uint32_t, SmallVector<qc_size_id_t>> changes;
};

} // namespace

FailureOr<qc_variant_t> codegen::writeVariant(plan::VariantOp variant, TableWriter &tables) {
  const Target *target = getTargetOf(variant);
  VariantWriter writer(tables);
  if (!target || failed(writer.add(*variant.getBody())))
    return failure();
  return writer.finish(*target);
}
