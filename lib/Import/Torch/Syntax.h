// The part of Python that TorchScript prints, and the size expressions of torch.export.

#ifndef QUANTC_LIB_IMPORT_TORCH_SYNTAX_H
#define QUANTC_LIB_IMPORT_TORCH_SYNTAX_H

#include "mlir/IR/Location.h"

#include <map>
#include <vector>

namespace mlir::qc::torch_import {

struct Syntax {
  enum class Kind : uint8_t {
    /// These have only `text`.
    Name,
    Number,
    String,
    /// A tuple or a list. A Dict's children are keys and values in turn.
    List,
    Dict,
    /// The member `text` of the child.
    Attribute,
    /// The first child is what is called. Operators and subscripts are calls of `torch.add` and so
    /// on.
    Call,
    /// An argument or parameter named `text`, with its value if it has one.
    Keyword,
    /// The target and the value.
    Assign,
    Return,
    Block,
    /// The condition and two blocks.
    If,
    /// The condition and a block.
    While,
    /// The variable `text`, what it runs over, and a block.
    For,
    /// A List of parameters, and a block.
    Function
  };

  Kind kind;
  std::string text = {};
  std::vector<Syntax> children = {};
};

FailureOr<Syntax> parseExpression(Location loc, StringRef text);
FailureOr<Syntax> parseFunction(Location loc, StringRef text);

/// The text of each function and constant in a file, by `function`, `Class.method` or
/// `Class.constant`. Only what the model reaches is ever parsed.
std::map<std::string, StringRef> indexDefinitions(StringRef code);

} // namespace mlir::qc::torch_import

#endif
