// The flags of each command, and the options that they stand for.

#ifndef QUANTC_TOOLS_QUANTC_FLAGS_H
#define QUANTC_TOOLS_QUANTC_FLAGS_H

#include "Commands.h"
#include "Console.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::qc {

namespace cl = llvm::cl;

enum class Weights : uint8_t { Int8, Int4 };

/// --help lists the flags in this order. LLD resets all of LLVM's flags whenever it links, so their
/// values must be copied before a command starts.
struct Flags {
  bool wantsCache() const { return usesCache || readsCache; }

  using Emit = CompileOptions::Emit;
  using RangeKind = RangeRule::Kind;

  cl::OptionCategory category{"quantc"};
  cl::SubCommand compile{"compile", "Compile a model to a library and a C header"};
  cl::SubCommand eval{"eval", "Run a model in the reference interpreter"};
  cl::SubCommand inspect{"inspect", "Describe a model or a compiled library"};
  cl::SubCommand quantize{"quantize", "Make a model in 8 or 4 bits of a float one"};
  cl::SubCommand compare{"compare", "Show where a quantized model departs from its float original"};
  cl::SubCommand operators{"operators", "List the operators that can be imported"};
  cl::SubCommand cache{"cache", "List or remove the models in the cache"};
  cl::SubCommandGroup all{&compile, &eval, &inspect, &quantize, &compare};

  cl::opt<std::string> model{cl::Positional, cl::desc("MODEL"), cl::sub(all), cl::cat(category)};
  cl::list<std::string> dims{"dim", cl::desc("Fix or bound an open size"),
                             cl::value_desc("NAME=N|NAME=MIN..MAX"), cl::sub(all),
                             cl::cat(category)};
  cl::list<std::string> shapes{"input-shape", cl::desc("An input's type and sizes: i64:batch,128"),
                               cl::value_desc("[NAME=]TYPE:SIZES"), cl::sub(all),
                               cl::cat(category)};

  cl::list<std::string> examples{
      "example-input", cl::desc("An array that fixes an input's type and sizes"),
      cl::value_desc("[NAME=]FILE.npy"), cl::sub(all), cl::cat(category)};
  cl::list<std::string> fixedInputs{"fix-input", cl::desc("Make an input a constant"),
                                    cl::value_desc("NAME=NUMBER|NAME=FILE.npy"), cl::sub(all),
                                    cl::cat(category)};
  cl::opt<std::string> stateDict{
      "quantized-state-dict",
      cl::desc("The quantized weights and scales for a float TorchScript model"),
      cl::value_desc("FILE"), cl::sub(all), cl::cat(category)};
  cl::opt<TorchOptions::Activations> activationType{
      "activation-type", cl::desc("With --quantized-state-dict, the type of the activations"),
      cl::values(clEnumValN(TorchOptions::Activations::QUInt8, "quint8", "unsigned bytes"),
                 clEnumValN(TorchOptions::Activations::QInt8, "qint8", "signed bytes")),
      cl::sub(all), cl::cat(category)};
  cl::opt<bool> quantizeDynamically{
      "quantize-dynamically",
      cl::desc("Quantize the float inputs of layers that have 8-bit weights"), cl::sub(all),
      cl::cat(category)};
  cl::opt<bool> unquantizeIndices{
      "unquantize-indices",
      cl::desc("Remove a quantization that destroys token ids or other indices"), cl::sub(all),
      cl::cat(category)};
  cl::opt<bool> zeroSubnormalWeights{
      "zero-subnormal-weights",
      cl::desc("Replace weights below 1.2e-38, which are slow, with zeros"), cl::sub(all),
      cl::cat(category)};

  cl::opt<std::string> output{"o",
                              cl::Required,
                              cl::desc("The file to write"),
                              cl::value_desc("FILE"),
                              cl::sub(compile),
                              cl::sub(quantize),
                              cl::cat(category)};
  cl::list<std::string> targets{
      "target",
      cl::CommaSeparated,
      cl::desc("native (the default), usable, x86-64, aarch64 or the targets below"),
      cl::value_desc("T,..."),
      cl::sub(compile),
      cl::cat(category)};
  cl::opt<bool> quantizeFloat{
      "quantize-float",
      cl::desc("Quantize a float model to int8 first, as quantize --dynamic does"),
      cl::sub(compile), cl::cat(category)};
  cl::opt<Precision> precision{
      "precision",
      cl::desc("How to compute the products that are float"),
      cl::values(clEnumValN(Precision::Float32, "float32", "as the model has them (the default)"),
                 clEnumValN(Precision::Int16, "int16", "in 16-bit integers; needs no samples")),
      cl::sub(compile),
      cl::sub(eval),
      cl::sub(inspect),
      cl::sub(compare),
      cl::cat(category)};
  cl::opt<std::string> calibration{"calibration", cl::desc("A folder of samples of real input"),
                                   cl::value_desc("DIR"), cl::sub(quantize), cl::cat(category)};
  cl::opt<bool> dynamic{"dynamic", cl::desc("Scale each token as the model runs; needs no samples"),
                        cl::sub(quantize), cl::cat(category)};
  cl::opt<Weights> weights{
      "weights", cl::desc("How to store the weights"),
      cl::values(clEnumValN(Weights::Int8, "int8",
                            "a scale for each channel (the default); given alone, for each block"),
                 clEnumValN(Weights::Int4, "int4", "a scale for each block; samples are optional")),
      cl::sub(quantize), cl::cat(category)};

  cl::opt<std::string> paddedBy{"padded-by",
                                cl::desc("Skip the positions at which this input is zero"),
                                cl::value_desc("MASK"),
                                cl::sub(compile),
                                cl::sub(eval),
                                cl::cat(category)};
  cl::SubCommandGroup writers{&compile, &quantize};
  cl::opt<bool> generate{"generate",
                         cl::desc("Keep a decoder's past as state; MODEL may be a folder"),
                         cl::sub(writers), cl::cat(category)};
  cl::opt<int> contextLength{"context", cl::desc("With --generate, the most tokens in a sequence"),
                             cl::value_desc("N"), cl::sub(writers), cl::cat(category)};
  cl::list<std::string> states{"state",
                               cl::desc("With --generate, an input and the output that follows it"),
                               cl::value_desc("PAST=PRESENT"), cl::sub(writers), cl::cat(category)};
  cl::opt<KVCache> kvCache{
      "kv-cache",
      cl::desc("How a generator stores keys and values; by default as its file does"),
      cl::values(clEnumValN(KVCache::Float32, "float32", "without rounding"),
                 clEnumValN(KVCache::Float16, "float16", "in about half of that memory"),
                 clEnumValN(KVCache::Int8, "int8", "in about a quarter")),
      cl::sub(compile),
      cl::sub(eval),
      cl::sub(inspect),
      cl::cat(category)};

  cl::opt<std::string> name{"name", cl::desc("Export PREFIX_get; the default is the output's name"),
                            cl::value_desc("PREFIX"), cl::sub(compile), cl::cat(category)};
  cl::opt<Emit> emit{
      "emit", cl::desc("What to write"),
      cl::values(
          clEnumValN(Emit::SharedObject, "so", "a shared object (the default)"),
          clEnumValN(Emit::Archive, "static", "a static library"),
          clEnumValN(Emit::QC, "qc", "the optimized model; bytecode if FILE ends in .mlirbc"),
          clEnumValN(Emit::Imported, "imported", "the same, before any pass"),
          clEnumValN(Emit::Kernels, "kernels", "the planned kernels, as IR that quant-opt reads"),
          clEnumValN(Emit::LLVM, "llvm", "the kernels as LLVM IR"),
          clEnumValN(Emit::Assembly, "asm", "the kernels as assembly")),
      cl::sub(compile), cl::cat(category)};
  cl::opt<std::string> depfile{"depfile",
                               cl::desc("Also write a Make rule that lists the files read"),
                               cl::value_desc("FILE"), cl::sub(compile), cl::cat(category)};
  cl::opt<bool> optional{"optional",
                         cl::desc("Apply the flags after this one only where they fit the model"),
                         cl::sub(compile), cl::cat(category)};
  cl::opt<bool> usesCache{
      "cache", cl::desc("Keep the library in the cache; without -o, print its path there"),
      cl::sub(compile), cl::cat(category)};
  cl::opt<bool> readsCache{"cache-read-only", cl::desc("As --cache, but add nothing to the cache"),
                           cl::sub(compile), cl::cat(category)};
  cl::opt<std::string> remarksFilter{"remarks-filter",
                                     cl::Hidden,
                                     cl::desc("Print the remarks of passes in such categories"),
                                     cl::value_desc("REGEX"),
                                     cl::sub(compile),
                                     cl::cat(category)};
  cl::opt<bool> emulate{"emulate", cl::Hidden,
                        cl::desc("Run the target's layouts and tiles on this processor"),
                        cl::sub(compile), cl::cat(category)};
  cl::opt<bool> keepMatrixUnit{"keep-matrix-unit", cl::Hidden,
                               cl::desc("With --emulate, still use real AMX instructions"),
                               cl::sub(compile), cl::cat(category)};

  cl::list<std::string> inputs{"input", cl::desc("An input array"),
                               cl::value_desc("[NAME=]FILE.npy"), cl::sub(eval), cl::cat(category)};
  cl::opt<std::string> outputFolder{
      "output-dir",          cl::Required,  cl::desc("Where to write output_0.npy and so on"),
      cl::value_desc("DIR"), cl::sub(eval), cl::cat(category)};

  cl::opt<uint64_t> seed{"seed", cl::desc("Make random operators draw the same values in each run"),
                         cl::value_desc("N"), cl::sub(eval), cl::cat(category)};
  cl::opt<bool> eachPass{"each-pass",
                         cl::desc("Also run it after each pass, and write the results that differ"),
                         cl::sub(eval), cl::cat(category)};
  cl::opt<bool> imported{"imported", cl::desc("Run the model as it is imported, before any pass"),
                         cl::sub(eval), cl::cat(category)};

  cl::SubCommandGroup reporters{&compile, &inspect, &compare, &operators};
  cl::opt<bool> json{"json", cl::desc("Print JSON"), cl::sub(reporters), cl::cat(category)};
  cl::opt<DiagnosticFormat> diagnostics{
      "diagnostics",
      cl::desc("How to print errors, warnings and progress"),
      cl::values(clEnumValN(DiagnosticFormat::Text, "text", "for a person (the default)"),
                 clEnumValN(DiagnosticFormat::Json, "json", "one object on each line")),
      cl::sub(all),
      cl::sub(cache),
      cl::cat(category)};
  cl::opt<std::string> cacheAction{cl::Positional, cl::desc("list|clear"), cl::sub(cache),
                                   cl::cat(category)};
  cl::opt<std::string> cacheKey{"key", cl::Hidden,
                                cl::desc("For `cache locate`, which the Python package calls"),
                                cl::sub(cache), cl::cat(category)};

  cl::opt<RangeKind> ranges{
      "ranges", cl::desc("How to choose the range of an activation"),
      cl::values(clEnumValN(RangeKind::LeastError, "least-error", "by squared error (the default)"),
                 clEnumValN(RangeKind::MinMax, "min-max", "span every value"),
                 clEnumValN(RangeKind::Percentile, "percentile", "clip what --percentile allows")),
      cl::sub(quantize), cl::cat(category)};
  cl::opt<double> percentile{"percentile",
                             cl::desc("The share to keep on each side (default 99.99)"),
                             cl::init(RangeRule().percentile),
                             cl::value_desc("P"),
                             cl::sub(quantize),
                             cl::cat(category)};
  cl::list<std::string> keepFloat{"keep-float",
                                  cl::desc("Leave the layers with such names in float"),
                                  cl::value_desc("GLOB"), cl::sub(quantize), cl::cat(category)};
  cl::opt<double> maxError{"max-error",
                           cl::desc("Keep layers wider until the outputs are this near"),
                           cl::value_desc("E"), cl::sub(quantize), cl::cat(category)};

  cl::opt<std::string> reference{
      "reference",      cl::Required,     cl::desc("The float model"), cl::value_desc("MODEL"),
      cl::sub(compare), cl::cat(category)};
  cl::opt<std::string> data{
      "data",           cl::Required,     cl::desc("A folder of samples"), cl::value_desc("DIR"),
      cl::sub(compare), cl::cat(category)};
  cl::opt<std::string> report{"report", cl::desc("Also write a web page"),
                              cl::value_desc("FILE.html"), cl::sub(compare), cl::cat(category)};
};

// These return an exit status, and have printed an error unless it is 0.

/// May reorder the arguments.
int parseCommandLine(MutableArrayRef<char *> arguments, Flags &flags);
/// Takes the model and the flags that say how to read it, except for those after --optional.
int readSource(const Flags &flags, ModelSource &source);
int readCompileOptions(const Flags &flags, CompileOptions &options);
int readQuantizeOptions(const Flags &flags, QuantizeOptions &options);

} // namespace mlir::qc

#endif
