// The syntax of symbolic sizes, and the version of a file.

#include "quantc/Dialect/Ops.h"

using namespace mlir;
using namespace mlir::qc;

static ParseResult parseSum(AsmParser &parser, Dim &sum);

static ParseResult parseFactor(AsmParser &parser, Dim &factor) {
  int64_t number = 0;
  if (OptionalParseResult parsed = parser.parseOptionalInteger(number); parsed.has_value()) {
    factor = number;
    return *parsed;
  }
  std::string name;
  if (parser.parseKeywordOrString(&name))
    return failure();
  if (parser.parseOptionalLParen()) {
    factor = Dim::symbol(name);
    return success();
  }
  if (name != "floordiv" && name != "min" && name != "max")
    return parser.emitError(parser.getCurrentLocation(), "expected floordiv, min or max");
  Dim lhs, rhs;
  if (parseSum(parser, lhs) || parser.parseComma() || parseSum(parser, rhs))
    return failure();
  factor = (name == "floordiv" ? Dim::floorDiv : name == "min" ? Dim::min : Dim::max)(lhs, rhs);
  return parser.parseRParen();
}

static ParseResult parseSum(AsmParser &parser, Dim &sum) {
  sum = 0;
  bool negative = succeeded(parser.parseOptionalMinus());
  do {
    Dim term = negative ? -1 : 1;
    do {
      Dim factor;
      if (parseFactor(parser, factor))
        return failure();
      term = term * factor;
      if (term.countFactors() > kMaxSizeFactors)
        return parser.emitError(parser.getCurrentLocation())
               << "a size has more than " << kMaxSizeFactors << " factors";
    } while (succeeded(parser.parseOptionalStar()));
    sum = sum + term;
    negative = succeeded(parser.parseOptionalMinus());
  } while (negative || succeeded(parser.parseOptionalPlus()));
  return success();
}

Attribute DimAttr::parse(AsmParser &parser, Type) {
  Dim dim;
  if (parser.parseLess() || parseSum(parser, dim) || parser.parseGreater())
    return {};
  return get(parser.getContext(), dim);
}

void DimAttr::print(AsmPrinter &printer) const { printer << "<" << getValue().str() << ">"; }

Attribute DimsAttr::parse(AsmParser &parser, Type) {
  Dims dims;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     [&] { return parseSum(parser, dims.emplace_back()); }))
    return {};
  return fromDims(parser.getContext(), dims);
}

void DimsAttr::print(AsmPrinter &printer) const {
  printer << "<";
  llvm::interleaveComma(toDims(), printer, [&](const Dim &dim) { printer << dim.str(); });
  printer << ">";
}

DimsAttr DimsAttr::fromDims(MLIRContext *context, ArrayRef<Dim> dims) {
  return get(context,
             llvm::map_to_vector(dims, [&](const Dim &dim) { return DimAttr::get(context, dim); }));
}

Dims DimsAttr::toDims() const {
  return llvm::map_to_vector<4>(getElements(), [](DimAttr dim) { return dim.getValue(); });
}

LogicalResult FormatAttr::verify(function_ref<InFlightDiagnostic()> emitError, unsigned version) {
  if (version > kCurrent)
    return emitError() << "written by a later quantc, with format " << version
                       << "; this one reads up to " << kCurrent;
  return success();
}
