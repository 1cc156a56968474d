// Runs passes on qc files, as mlir-opt does for MLIR's own dialects.

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "quantc/CodeGen/Pipelines.h"
#include "quantc/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry.insert<mlir::qc::QCDialect, mlir::func::FuncDialect>();
  mlir::qc::registerCodeGenDialects(registry);
  mlir::registerLoopInvariantCodeMotionPass();
  mlir::qc::registerPasses();
  mlir::qc::registerCodeGenPasses();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "quantc optimizer\n", registry));
}
