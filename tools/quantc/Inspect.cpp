#include "Commands.h"
#include "quantc/Compiler/LoadedModel.h"
#include "quantc/Compiler/Summary.h"
#include "quantc/files.h"
#include "quantc/libquantc.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;

static FailureOr<Summary> readCompiled(const ModelSource &source) {
  const char *path = source.path.c_str();
  if (!source.shapes.inputs.empty() || !source.shapes.ranges.empty() ||
      !source.shapes.values.empty()) {
    qc_complain(path, "--fix-input, --dim and --input-shape do not apply to a compiled model");
    return failure();
  }
  qc_library_t *library = nullptr;
  char error[QC_MAX_ERROR_BYTES];
  if (qc_library_inspect(path, &library, error, sizeof error)) {
    qc_complain(path, "%s", error);
    return failure();
  }
  llvm::Expected<Summary> summary = llvm::json::parse<Summary>(qc_library_summary(library));
  qc_library_close(library);
  if (summary)
    return std::move(*summary);
  qc_complain(path, "the description is damaged: %s", llvm::toString(summary.takeError()).c_str());
  return failure();
}

static FailureOr<Summary> summarize(const ModelSource &source, const CompilerHooks &hooks) {
  // A library's note may lie beyond the start of its file, which is all that is read here.
  if (llvm::is_contained({QC_FILE_SHARED_LIBRARY, QC_FILE_OTHER_CODE},
                         qc_identify_file(source.path.c_str())))
    return readCompiled(source);
  LoadedModel model(hooks);
  if (failed(model.load(source, LoadedModel::Stage::Optimized)))
    return failure();
  Summary summary = Summary::of(model.getFunction(), {});
  summary.declarations = model.getDeclarations();
  return summary;
}

LogicalResult qc::inspectModel(const ModelSource &source, bool asJson, const CompilerHooks &hooks,
                               raw_ostream &os) {
  FailureOr<Summary> summary = summarize(source, hooks);
  if (failed(summary))
    return failure();
  if (asJson)
    os << llvm::formatv("{0:2}\n", toJSON(*summary));
  else
    printSummary(*summary, os);
  return success();
}
