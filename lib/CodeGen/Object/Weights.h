// The constants of a compiled model. They bypass LLVM, which would copy them several times over.

#ifndef QUANTC_LIB_CODEGEN_OBJECT_WEIGHTS_H
#define QUANTC_LIB_CODEGEN_OBJECT_WEIGHTS_H

#include "quantc/Interpreter/Tensor.h"
#include "quantc/Target/Target.h"

#include <map>

namespace mlir::qc::codegen {

class Weights {
public:
  /// Returns where the data lies in the section. Equal data is stored once.
  uint64_t add(const Tensor &data);
  /// Writes an ELF object that holds the section, under a hidden symbol.
  void writeObject(StringRef symbol, Architecture architecture, raw_ostream &os) const;

private:
  struct Piece {
    uint64_t offset;
    Tensor data;
  };

  std::vector<Piece> pieces;
  std::map<uint64_t, size_t> pieceByHash;
  uint64_t bytes = 0;
};

/// The name includes the entry point, so that two models can be linked into one program.
inline std::string getWeightsSymbol(StringRef entry) { return (entry + ".weights").str(); }

} // namespace mlir::qc::codegen

#endif
