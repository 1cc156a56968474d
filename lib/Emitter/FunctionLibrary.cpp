#include "quantc/Emitter/FunctionLibrary.h"

using namespace mlir;
using namespace mlir::qc;

func::FuncOp FunctionLibrary::create(Location loc, StringRef kind, FunctionType type) {
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  std::string name = llvm::formatv("{0}.{1}.{2}", prefix, kind, functions.size());
  return functions.emplace_back(func::FuncOp::create(builder, loc, name, type));
}

func::FuncOp FunctionLibrary::getOrBuild(StringRef key, function_ref<func::FuncOp()> build) {
  func::FuncOp &function = shared[key];
  if (!function)
    function = build();
  return function;
}
