#include "quantc/Compiler/Hooks.h"

#include "quantc/Dialect/Model.h"
#include "quantc/Support/Text.h"

using namespace mlir;
using namespace mlir::qc;
namespace json = llvm::json;

// Both are in the order of their enums.
static constexpr std::array<StringLiteral, 4> kSeverities = {"note", "warning", "error", "remark"};
static constexpr std::array<StringLiteral, 6> kKinds = {"model", "usage",        "system",
                                                        "cache", "skipped-flag", "progress"};

StringRef qc::getSeverityName(DiagnosticSeverity severity) {
  return kSeverities[static_cast<size_t>(severity)];
}

Message Message::of(Diagnostic &diagnostic, StringRef file) {
  Location loc = diagnostic.getLocation();
  Message message = {diagnostic.getSeverity(),
                     isSystemError(diagnostic) ? Kind::System : Kind::Model, diagnostic.str(),
                     file.str(), getNodeName(loc)};
  if (auto position = loc->findInstanceOf<FileLineColLoc>()) {
    message.line = static_cast<int>(position.getLine());
    message.column = static_cast<int>(position.getColumn());
  }
  for (Diagnostic &note : diagnostic.getNotes())
    message.notes.push_back(of(note, file));
  message.blamed = getBlamedFlag(diagnostic);
  return message;
}

std::string Message::getTextWithNode() const { return node.empty() ? text : node + ": " + text; }

json::Value qc::toJSON(const Message &message) {
  return json::Object{{"severity", getSeverityName(message.severity)},
                      {"kind", kKinds[static_cast<size_t>(message.kind)]},
                      {"message", toText(message.text)},
                      {"file", toText(message.file)},
                      {"node", toText(message.node)},
                      {"line", message.line},
                      {"column", message.column},
                      {"notes", message.notes}};
}

template <typename Enum>
static bool mapEnum(json::ObjectMapper &object, StringLiteral key, ArrayRef<StringLiteral> names,
                    Enum &value) {
  std::string name;
  if (!object.map(key, name) || !llvm::is_contained(names, name))
    return false;
  value = static_cast<Enum>(llvm::find(names, name) - names.begin());
  return true;
}

bool qc::fromJSON(const json::Value &value, Message &message, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && mapEnum(object, "severity", kSeverities, message.severity) &&
         mapEnum(object, "kind", kKinds, message.kind) && object.map("message", message.text) &&
         object.map("file", message.file) && object.map("node", message.node) &&
         object.map("line", message.line) && object.map("column", message.column) &&
         object.map("notes", message.notes);
}

LogicalResult CompilerHooks::fail(Message::Kind kind, StringRef file, const Twine &text) const {
  report({DiagnosticSeverity::Error, kind, text.str(), file.str()});
  return failure();
}
