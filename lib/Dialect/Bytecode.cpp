#include "Bytecode.h"

#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

/// Version 1 stored attributes by position, and recorded no version.
static constexpr uint64_t kCurrentVersion = 2;

namespace {

struct StoredVersion final : DialectVersion {
  explicit StoredVersion(uint64_t number) : number(number) {}
  uint64_t number;
};

struct PositionalAttribute {
  StringLiteral op, name;
  bool isOptional = false;
};

} // namespace

/// The attributes that version 1 stores, in its order. This describes files that exist, so it never
/// changes, whatever becomes of the ops.
static constexpr PositionalAttribute kVersion1Attributes[] = {
    {"bias_add", "axis", /*isOptional=*/true},
    {"compare", "predicate"},
    {"concat", "axis"},
    {"constant", "value"},
    {"conv", "dilations"},
    {"conv", "steps"},
    {"dequantize", "axis", /*isOptional=*/true},
    {"gather", "axis"},
    {"get_attr", "global"},
    {"get_attr", "path"},
    {"global", "sym_name"},
    {"global", "value"},
    {"layer_norm", "epsilon"},
    {"pad", "before"},
    {"quantize", "axis", /*isOptional=*/true},
    {"quantize", "reciprocal", /*isOptional=*/true},
    {"reduce_max", "axis"},
    {"reduce_min", "axis"},
    {"reduce_mul", "axis"},
    {"requantize", "axis", /*isOptional=*/true},
    {"require", "margin"},
    {"require", "message"},
    {"running_sum", "axis"},
    {"scatter", "combiner"},
    {"set_attr", "global"},
    {"set_attr", "path"},
    {"sizes", "values"},
    {"slice", "axis"},
    {"slice", "start"},
    {"slice", "step"},
    {"sum", "axis"},
    {"transpose", "perm"},
    {"window", "axis"},
    {"window", "dilation"},
    {"window", "step"}};

void BytecodeVersioning::writeVersion(DialectBytecodeWriter &writer) const {
  writer.writeVarInt(kCurrentVersion);
}

std::unique_ptr<DialectVersion>
BytecodeVersioning::readVersion(DialectBytecodeReader &reader) const {
  uint64_t number = 0;
  if (failed(reader.readVarInt(number)))
    return nullptr;
  if (number > kCurrentVersion) {
    reader.emitError() << "written by a later quantc, with bytecode version " << number
                       << "; this one reads up to " << kCurrentVersion;
    return nullptr;
  }
  return std::make_unique<StoredVersion>(number);
}

void qc::writeNamedProperties(DialectBytecodeWriter &writer, Operation *op) {
  Attribute named = op->getPropertiesAsAttribute();
  writer.writeAttribute(named ? named : DictionaryAttr::get(op->getContext()));
}

static DictionaryAttr readByPosition(DialectBytecodeReader &reader, OperationName name) {
  NamedAttrList stored;
  for (const PositionalAttribute &entry : kVersion1Attributes) {
    if (entry.op != name.stripDialect())
      continue;
    Attribute value;
    if (failed(entry.isOptional ? reader.readOptionalAttribute(value)
                                : reader.readAttribute(value)))
      return {};
    if (value)
      stored.append(entry.name, value);
  }
  return stored.getDictionary(reader.getContext());
}

DictionaryAttr qc::readStoredAttributes(DialectBytecodeReader &reader, OperationName name) {
  if (failed(reader.getDialectVersion<QCDialect>()))
    return readByPosition(reader, name);
  DictionaryAttr stored;
  if (failed(reader.readAttribute(stored)))
    return {};
  // To ignore an attribute would change what the op computes.
  for (NamedAttribute attribute : stored) {
    if (!llvm::is_contained(name.getAttributeNames(), attribute.getName())) {
      reader.emitError() << "written by a later quantc, whose '" << name << "' has the attribute '"
                         << attribute.getName().getValue() << "'";
      return {};
    }
  }
  return stored;
}
