#include "quantc/CodeGen/Object/Object.h"

#include "ConstantLoads.h"
#include "Image.h"
#include "OddVectors.h"
#include "OneLaneStores.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "quantc/CodeGen/Dialect/Ops.h"
#include "quantc/abi.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;

using Format = ObjectOptions::Format;

static std::unique_ptr<llvm::TargetMachine> createTargetMachine(Architecture architecture) {
  llvm::InitializeAllTargetInfos();
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  llvm::Triple triple(architecture == Architecture::X86_64 ? "x86_64-unknown-linux-gnu"
                                                           : "aarch64-unknown-linux-gnu");
  std::string unused;
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, unused)
          ->createTargetMachine(triple, "", "", options, llvm::Reloc::PIC_));
}

static void configureKernel(llvm::Function &function, const Machine &machine) {
  function.addFnAttr("target-cpu", machine.cpu);
  function.addFnAttr("tune-cpu", machine.tuneCpu);
  function.addFnAttr("target-features", machine.llvmFeatures);
  function.addFnAttr("prefer-vector-width", "512");
  function.addFnAttr(llvm::Attribute::NoInline);
  function.addFnAttr(llvm::Attribute::NoUnwind);
  function.setDSOLocal(true);
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  // The kernels are already vectorized and unrolled as they should be.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.SLPVectorization = false;
  tuning.LoopInterleaving = tuning.LoopUnrolling = false;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2).run(module, modules);
}

static llvm::GlobalVariable *define(llvm::Module &module, StringRef name, llvm::Constant *value) {
  return new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true,
                                  llvm::GlobalValue::InternalLinkage, value, name);
}

static llvm::GlobalVariable *declare(llvm::Module &module, StringRef name) {
  llvm::GlobalVariable *global =
      module.getOrInsertGlobal(name, llvm::Type::getInt8Ty(module.getContext()));
  global->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return global;
}

static llvm::GlobalVariable *defineBytes(llvm::Module &module, StringRef name, StringRef bytes,
                                         uint64_t alignment) {
  llvm::GlobalVariable *global =
      define(module, name,
             llvm::ConstantDataArray::getString(module.getContext(), bytes, /*AddNull=*/false));
  global->setAlignment(llvm::Align(alignment));
  return global;
}

static void addNote(llvm::Module &module, const ObjectOptions &options) {
  auto word = [](uint32_t value) { return std::string(reinterpret_cast<char *>(&value), 4); };
  auto pad = [](std::string text) { return text.append(-text.size() % 4, '\0'); };
  std::string owner(QC_NOTE_OWNER, sizeof QC_NOTE_OWNER);
  std::string description = word(QC_API_VERSION) + options.entry + '\0' + options.summary + '\0';
  std::string note = word(owner.size()) + word(description.size()) + word(QC_NOTE_TYPE) +
                     pad(owner) + pad(description);
  defineBytes(module, "qc.note", note, 4)->setSection(".note.quantc");
}

/// Defines a `struct qc_model` and the function that returns it.
static void addModel(llvm::Module &module, const Image &image, const ObjectOptions &options) {
  llvm::IRBuilder<> builder(module.getContext());
  llvm::GlobalVariable *tables = options.format == Format::Object
                                     ? defineBytes(module, "qc.tables", image.tables, QC_ALIGNMENT)
                                     : declare(module, "qc.tables");
  auto kernels = llvm::map_to_vector(
      image.kernels, [&](StringRef name) -> llvm::Constant * { return module.getFunction(name); });
  llvm::Constant *kernelList =
      llvm::ConstantArray::get(llvm::ArrayType::get(builder.getPtrTy(), kernels.size()), kernels);
  llvm::Constant *model = llvm::ConstantStruct::getAnon(
      {declare(module, options.runtimeSymbol), tables,
       declare(module, getWeightsSymbol(options.entry)), define(module, "qc.kernels", kernelList)});

  llvm::Function *entry =
      llvm::Function::Create(llvm::FunctionType::get(builder.getPtrTy(), /*isVarArg=*/false),
                             llvm::GlobalValue::ExternalLinkage, options.entry, module);
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", entry));
  builder.CreateRet(define(module, "qc.model", model));
}

/// Takes the plan's ops out of the module, and gives each kernel the machine of its target.
static std::unique_ptr<llvm::Module> translateKernels(ModuleOp kernels,
                                                      llvm::LLVMContext &context) {
  for (Operation &op : llvm::make_early_inc_range(kernels.getOps()))
    if (isa<plan::SignatureOp, plan::VariantOp>(op))
      op.erase();
  registerBuiltinDialectTranslation(*kernels.getContext());
  registerLLVMDialectTranslation(*kernels.getContext());
  std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(kernels, context, "model");
  if (!module)
    return nullptr;
  for (auto function : kernels.getOps<LLVM::LLVMFuncOp>()) {
    const Target *target = getTargetOf(function);
    if (!target)
      return nullptr;
    configureKernel(*module->getFunction(function.getName()), target->machine);
  }
  return module;
}

LogicalResult qc::translateToObject(ModuleOp kernels, const ObjectOptions &options,
                                    TimingScope &timing, llvm::raw_pwrite_stream &os,
                                    raw_ostream &weights) {
  TimingScope phase = timing.nest("Write the tables and weights");
  FailureOr<Image> image = buildImage(kernels, options.architecture);
  if (failed(image))
    return failure();
  image->weights.writeObject(getWeightsSymbol(options.entry), options.architecture, weights);

  phase = timing.nest("Translate to LLVM IR");
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module = translateKernels(kernels, context);
  if (!module)
    return failure();
  std::unique_ptr<llvm::TargetMachine> machine = createTargetMachine(options.architecture);
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  if (llvm::verifyModule(*module, &llvm::errs()))
    return emitError(kernels.getLoc(), "internal error: the generated LLVM IR is invalid");

  // The data comes after, so that no optimization spends time on it.
  phase = timing.nest("Optimize LLVM IR");
  optimize(*module, *machine);
  scalarizeOneLaneStores(*module);
  padOddVectors(*module);
  if (options.architecture == Architecture::AArch64)
    loadFloatConstants(*module);
  for (llvm::Function &function : *module)
    if (!function.isDeclaration())
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
  addModel(*module, *image, options);
  addNote(*module, options);

  if (options.format == Format::LLVM) {
    module->print(os, nullptr);
    return success();
  }
  phase = timing.nest("Generate machine code");
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, os, nullptr,
                               options.format == Format::Object
                                   ? llvm::CodeGenFileType::ObjectFile
                                   : llvm::CodeGenFileType::AssemblyFile);
  passes.run(*module);
  return success();
}
