// The sizes of an exported program's inputs, and what export assumed of them.

#ifndef QUANTC_LIB_IMPORT_TORCH_EXPORTEDSIZES_H
#define QUANTC_LIB_IMPORT_TORCH_EXPORTEDSIZES_H

#include "Json.h"
#include "Script.h"

namespace mlir::qc::torch_import {

/// Export writes each open size as a formula of its own symbols, such as `s0` or `2 * s1 + 1`. An
/// axis with a formula gets a symbol too, so that options can name it. The two are unified later.
class ExportedSizes {
public:
  explicit ExportedSizes(Program &program) : program(program), builder(program.builder) {}

  /// Returns null after an error.
  Value addInput(Location loc, const std::string &name, Type element, ArrayRef<Json> sizes);
  /// Guards number the inputs with the constant ones included, though those are part of the graph.
  void addConstantInput() { positions.emplace_back(); }

  /// Has each run check the ranges and guards. To be called after the last input is added.
  LogicalResult requireAssumptions(Json model, const std::shared_ptr<Archive> &archive);
  /// To be called after the options are applied.
  LogicalResult unifyDerivedSizes();

private:
  /// An axis whose size is `scale * symbol + offset`.
  struct Source {
    Value input;
    size_t axis;
    int64_t scale = 1, offset = 0;

    Dim getSymbolValue() const { return Dim::floorDiv(getDims(input)[axis] - offset, scale); }
  };
  struct Derived {
    Value input;
    size_t axis;
    /// In export's symbols.
    Dim formula;
  };

  LogicalResult findSourcesInFormulas();
  std::optional<std::string> flattenInputPaths(StringRef guard) const;
  LogicalResult requireGuard(Location loc, StringRef guard, ScriptRunner &runner);

  Program &program;
  ModelBuilder &builder;
  std::shared_ptr<Instance> inputs = std::make_shared<Instance>();
  /// The names of all inputs, in order.
  std::vector<std::string> positions;
  /// By the names of export's symbols.
  std::map<std::string, Source> sources;
  std::vector<Derived> derived;
};

} // namespace mlir::qc::torch_import

#endif
