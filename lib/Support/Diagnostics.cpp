#include "quantc/Support/Diagnostics.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::qc;

// A mark is an attribute in a diagnostic's metadata: a unit for a system error, and an array of the
// flag and its subject for a blamed flag.
template <typename Mark>
static Mark findMark(Diagnostic &diagnostic) {
  for (const DiagnosticArgument &each : diagnostic.getMetadata())
    if (each.getKind() == DiagnosticArgument::DiagnosticArgumentKind::Attribute)
      if (auto mark = dyn_cast<Mark>(each.getAsAttribute()))
        return mark;
  return {};
}

InFlightDiagnostic qc::emitSystemError(MLIRContext *context) {
  InFlightDiagnostic error = emitError(UnknownLoc::get(context));
  error.getUnderlyingDiagnostic()->getMetadata().emplace_back(UnitAttr::get(context));
  return error;
}

bool qc::isSystemError(Diagnostic &diagnostic) {
  return static_cast<bool>(findMark<UnitAttr>(diagnostic));
}

FlagScope::FlagScope(MLIRContext *context, StringRef flag, StringRef subject)
    : handler(context,
              [mark = Builder(context).getStrArrayAttr({flag, subject})](Diagnostic &diagnostic) {
                diagnostic.getMetadata().emplace_back(mark);
                // Failure passes the diagnostic on to the next handler.
                return failure();
              }) {}

std::optional<BlamedFlag> qc::getBlamedFlag(Diagnostic &diagnostic) {
  auto mark = findMark<ArrayAttr>(diagnostic);
  if (!mark)
    return std::nullopt;
  return BlamedFlag{cast<StringAttr>(mark[0]).str(), cast<StringAttr>(mark[1]).str()};
}
