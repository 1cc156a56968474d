// Reads pickles without running code. For a fixed list of globals, it builds the value that calling
// them would give.

#include "Object.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/DataExtractor.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

namespace {

enum Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  BinFloat = 'G',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  GlobalName = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  NewObj = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8a
};

class Unpickler {
public:
  Unpickler(const std::shared_ptr<Archive> &archive, StringRef bytes, StringRef folder)
      : archive(archive), folder(folder), data(bytes, /*IsLittleEndian=*/true, 8) {}

  FailureOr<Object> run(StringRef entry) {
    for (uint8_t opcode = data.getU8(cursor); cursor && opcode != Stop && problem.empty();
         opcode = data.getU8(cursor))
      step(opcode);
    Object result = pop();
    if (llvm::errorToBool(cursor.takeError()) && problem.empty())
      refuseDamage();
    if (problem.empty())
      return result;
    return emitError(archive->getLoc()) << "'" << entry << "' " << problem;
  }

private:
  void refuse(const Twine &message) {
    if (problem.empty())
      problem = message.str();
  }
  Object refuseDamage() {
    refuse("is damaged");
    return {};
  }

  List take(size_t count) {
    if (count > stack.size())
      return List(3, refuseDamage());
    List items(stack.end() - static_cast<ptrdiff_t>(count), stack.end());
    stack.resize(stack.size() - count);
    return items;
  }
  Object pop() { return take(1).front(); }
  List takeMarked() { return take(marks.empty() ? SIZE_MAX : stack.size() - marks.pop_back_val()); }
  Object &top() { return stack.empty() ? stack.emplace_back(refuseDamage()) : stack.back(); }
  void push(Object value) { stack.push_back(std::move(value)); }

  std::string readLine() {
    size_t length = data.getData().substr(cursor.tell()).find('\n');
    return data.getBytes(cursor, std::min(length, data.size()) + 1).drop_back(cursor ? 1 : 0).str();
  }

  Object readLong() {
    StringRef bytes = data.getBytes(cursor, data.getU8(cursor));
    uint64_t bits = 0;
    llvm::copy(bytes.take_front(sizeof bits), reinterpret_cast<char *>(&bits));
    if (bytes.size() > sizeof bits)
      refuse("holds an integer of more than 64 bits");
    return Dim(llvm::SignExtend64(bits, std::clamp<size_t>(bytes.size(), 1, sizeof bits) * 8));
  }

  void append(const List &items) {
    if (auto *list = top().getShared<List>())
      llvm::append_range(*list, items);
    else
      refuseDamage();
  }

  void setItems(const List &items) {
    auto *dictionary = top().getShared<Instance>();
    if (!dictionary || items.size() % 2)
      return void(refuseDamage());
    for (size_t i = 0; i < items.size(); i += 2) {
      const auto *name = items[i].get<std::string>();
      dictionary->members[name ? *name : std::to_string(items[i].getInt().value_or(-1))] =
          items[i + 1];
    }
  }

  void build(const Object &state) {
    auto *instance = top().getShared<Instance>();
    auto *members = state.getShared<Instance>();
    if (instance && members && !instance->className.empty())
      instance->members = members->members;
    else if (instance)
      instance->state = state;
    else
      refuseDamage();
  }

  void step(uint8_t opcode);
  Object loadStorage(const Object &id);
  Object rebuildTensor(ArrayRef<Object> arguments, bool isQuantized);
  Object call(const Object &callee, const Object &packed);

  std::shared_ptr<Archive> archive;
  StringRef folder;
  llvm::DataExtractor data;
  llvm::DataExtractor::Cursor cursor{0};
  List stack;
  SmallVector<size_t> marks;
  std::map<uint32_t, Object> memo;
  std::string problem;
};

} // namespace

Object Unpickler::loadStorage(const Object &id) {
  const auto *fields = id.getShared<List>();
  if (!fields || fields->size() < 3 || !(*fields)[1].get<Global>() ||
      !(*fields)[2].get<std::string>())
    return refuseDamage();
  StringRef name = (*fields)[1].get<Global>()->name;
  name.consume_front("torch.");
  name.consume_back("Storage");
  static const llvm::StringMap<DType> types = {{"Byte", DType::UInt8},
                                               {"Char", DType::Int8},
                                               {"Short", DType::Int16},
                                               {"Int", DType::Int32},
                                               {"Long", DType::Int64},
                                               {"Half", DType::Float16},
                                               {"Float", DType::Float32},
                                               {"Double", DType::Float64},
                                               {"Bool", DType::Bool},
                                               {"QInt8", DType::QInt8},
                                               {"QUInt8", DType::QUInt8},
                                               {"QInt32", DType::QInt32},
                                               {"BFloat16", DType::BFloat16},
                                               {"Float8_e5m2", DType::Float8E5M2},
                                               {"Float8_e4m3fn", DType::Float8E4M3FN},
                                               {"Float8_e5m2fnuz", DType::Float8E5M2FNUZ},
                                               {"Float8_e4m3fnuz", DType::Float8E4M3FNUZ},
                                               {"Float8_e8m0fnu", DType::Float8E8M0FNU},
                                               {"UInt16", DType::UInt16},
                                               {"UInt32", DType::UInt32},
                                               {"UInt64", DType::UInt64}};
  auto type = types.find(name);
  // An unknown type is refused only if the model uses the tensor.
  return std::make_shared<StoredTensor>(
      StoredTensor{archive, (folder + "/" + *(*fields)[2].get<std::string>()).str(),
                   type == types.end() ? -1 : llvm::to_underlying(type->second)});
}

Object Unpickler::rebuildTensor(ArrayRef<Object> arguments, bool isQuantized) {
  if (arguments.size() < 5 || !arguments[0].getShared<StoredTensor>() ||
      !arguments[2].getShared<List>() || !arguments[3].getShared<List>())
    return refuseDamage();
  auto toInt = [](const Object &number) { return number.getInt().value_or(-1); };
  auto tensor = std::make_shared<StoredTensor>(*arguments[0].getShared<StoredTensor>());
  tensor->offset = toInt(arguments[1]);
  tensor->sizes = llvm::map_to_vector(*arguments[2].getShared<List>(), toInt);
  tensor->strides = llvm::map_to_vector(*arguments[3].getShared<List>(), toInt);
  if (!isQuantized)
    return tensor;
  const auto *parameters = arguments[4].getShared<List>();
  if (!parameters || parameters->size() < 3)
    return refuseDamage();
  tensor->scale = (*parameters)[1];
  tensor->zeroPoint = (*parameters)[2];
  if (parameters->size() > 3)
    tensor->axis = toInt((*parameters)[3]);
  return tensor;
}

Object Unpickler::call(const Object &callee, const Object &packed) {
  if (!callee.get<Global>() || !packed.getShared<List>())
    return refuseDamage();
  StringRef name = callee.get<Global>()->name;
  const List &arguments = *packed.getShared<List>();
  if (name.starts_with("__torch__."))
    return std::make_shared<Instance>(Instance{name.str()});
  if (name == "collections.OrderedDict")
    return std::make_shared<Instance>();
  if (name == "torch._utils._rebuild_tensor_v2" || name == "torch._utils._rebuild_qtensor")
    return rebuildTensor(arguments, name.ends_with("qtensor"));
  if (name == "torch._utils._rebuild_parameter" || name == "torch.device" ||
      name.starts_with("torch.jit._pickle.build_") || name == "torch.jit._pickle.restore_type_tag")
    return arguments.empty() ? refuseDamage() : arguments.front();
  refuse(
      "needs Python code (" + name + "), as a module does that torch.save pickled whole; " +
      "save it with torch.export.save or torch.jit.save, or pass it to quantc.compile in Python");
  return {};
}

void Unpickler::step(uint8_t opcode) {
  switch (opcode) {
  case Proto:
    return data.skip(cursor, 1);
  case Mark:
    return marks.push_back(stack.size());
  case None:
    return push({});
  case NewTrue:
  case NewFalse:
    return push(Object::fromBool(opcode == NewTrue));
  case BinInt1:
  case BinInt2:
    return push(Dim(opcode == BinInt1 ? data.getU8(cursor) : data.getU16(cursor)));
  case BinInt:
    return push(Dim(static_cast<int32_t>(data.getU32(cursor))));
  case Long1:
    return push(readLong());
  case BinFloat:
    return push(Object(llvm::bit_cast<double>(llvm::byteswap(data.getU64(cursor)))));
  case BinUnicode:
    return push(data.getBytes(cursor, data.getU32(cursor)).str());
  case GlobalName: {
    std::string module = readLine();
    return push(Global{module + "." + readLine()});
  }
  case EmptyTuple:
  case EmptyList:
    return push(List());
  case Tuple1:
  case Tuple2:
  case Tuple3:
    return push(take(opcode - Tuple1 + 1));
  case Tuple:
    return push(takeMarked());
  case EmptyDict:
    return push(std::make_shared<Instance>());
  case Append:
  case Appends:
    return append(opcode == Append ? take(1) : takeMarked());
  case SetItem:
  case SetItems:
    return setItems(opcode == SetItem ? take(2) : takeMarked());
  case BinPut:
  case LongBinPut:
    memo[data.getUnsigned(cursor, opcode == BinPut ? 1 : 4)] = top();
    return;
  case BinGet:
  case LongBinGet: {
    auto found = memo.find(data.getUnsigned(cursor, opcode == BinGet ? 1 : 4));
    return push(found == memo.end() ? refuseDamage() : found->second);
  }
  case BinPersId:
    return push(loadStorage(pop()));
  case Reduce:
  case NewObj: {
    List operands = take(2);
    return push(call(operands[0], operands[1]));
  }
  case Build:
    return build(pop());
  default:
    return refuse("has the pickle opcode " + Twine(opcode) +
                  "; save it with PyTorch's default protocol");
  }
}

FailureOr<Object> torch_import::unpickle(const std::shared_ptr<Archive> &archive, StringRef entry,
                                         StringRef folder) {
  std::shared_ptr<const std::string> bytes = archive->read(entry);
  if (!bytes)
    return failure();
  return Unpickler(archive, *bytes, folder).run(entry);
}
