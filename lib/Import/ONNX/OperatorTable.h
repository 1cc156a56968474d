// The ONNX operators that can be imported.

#ifndef QUANTC_LIB_IMPORT_ONNX_OPERATORTABLE_H
#define QUANTC_LIB_IMPORT_ONNX_OPERATORTABLE_H

#include "Node.h"
#include "quantc/Interpreter/BlockWeights.h"

namespace mlir::qc::onnx_import {

inline constexpr int64_t kLatestOpset = 29;

struct Opsets {
  int64_t first;
};

struct Inputs {
  static constexpr int kAny = INT_MAX;
  int required, most = required;
};

/// A name outside the standard domain starts with its domain and a dot.
class OperatorTable {
public:
  struct Entry {
    Opsets opsets;
    Inputs inputs;
    /// Null for operators with subgraphs or on sequences, which GraphImporter handles itself.
    LogicalResult (*import)(Node &);
    /// For the manual: what the operator needs beyond ONNX's own rules.
    StringRef limit;
  };

  static const OperatorTable &get();

  void add(const Twine &name, Opsets opsets, Inputs inputs, LogicalResult (*import)(Node &),
           StringRef limit = "") {
    entries.try_emplace(name.str(), Entry{opsets, inputs, import, limit});
  }
  void addMicrosoft(StringRef name, Inputs inputs, LogicalResult (*import)(Node &),
                    StringRef limit = "") {
    add("com.microsoft." + name, Opsets{1}, inputs, import, limit);
  }

  std::map<std::string, Entry> entries;
};

void registerActivationOps(OperatorTable &table);
void registerAttentionOps(OperatorTable &table);
void registerBlockOps(OperatorTable &table);
void registerDecoderOps(OperatorTable &table);
void registerElementwiseOps(OperatorTable &table);
void registerExpertOps(OperatorTable &table);
void registerFusedOps(OperatorTable &table);
void registerIndexingOps(OperatorTable &table);
void registerLinearAttentionOps(OperatorTable &table);
void registerNormalizationOps(OperatorTable &table);
void registerProductOps(OperatorTable &table);
void registerQLinearOps(OperatorTable &table);
void registerQuantizationOps(OperatorTable &table);
void registerRandomOps(OperatorTable &table);
void registerRecurrentOps(OperatorTable &table);
void registerReductionOps(OperatorTable &table);
void registerResizeOps(OperatorTable &table);
void registerSamplingOps(OperatorTable &table);
void registerSelectionOps(OperatorTable &table);
void registerSequenceOps(OperatorTable &table);
void registerShapeOps(OperatorTable &table);
void registerSignalOps(OperatorTable &table);
void registerSourceOps(OperatorTable &table);
void registerTrigonometricOps(OperatorTable &table);
void registerWindowOps(OperatorTable &table);

// The float operators that quantized ones are built on. They read the node's attributes.

Value gemm(Node &node, Value lhs, Value rhs, Value bias);
Value convolve(Node &node, Value x, Value weights, Value bias, Value zeroPoint = {},
               Value weightZeroPoint = {});
/// With `countsOverhang`, what `ceil_mode` adds to a last window counts as padding.
Value averagePool(Node &node, Value x, bool countsOverhang = false);

/// The packed form of a matrix that was dequantized in blocks along `depthAxis`, if it has one.
std::optional<BlockWeights> findBlockWeights(Node &node, Value matrix, int64_t depthAxis);
/// The numbers of a node's inputs that hold packed weights.
struct PackedInputs {
  size_t codes, scales = 2, zeroPoints = 3;
  /// Whether each has a first axis that counts matrices; see BlockWeights::joinStack.
  bool areStacks = false;
};
/// Reads ONNX Runtime's packed form. Each column's zero points are packed as its codes are, and
/// padded to a whole byte. `groups` is empty, or has the block of each position in the depth.
FailureOr<BlockWeights> readPacked(Node &node, const BlockWeights::Format &format,
                                   const PackedInputs &inputs, ArrayRef<int64_t> groups = {});
Value lookUpBlocks(Node &node, const BlockWeights &table, Value indices);
Value multiplyBlocks(Node &node, Value lhs, const BlockWeights &weights,
                     bool prefersIntegers = false);

/// ONNX Runtime's masks for attention: true where a key may be attended to.
Expr decodeMask(Node &node, Value mask, const Dim &batch, const Dim &length);

/// The lengths of sequences as `i64`. One that is negative or above `most` fails the run.
Value checkLengths(Node &node, Value lengths, const Dim &most);

/// Dequantizes by a scale and an optional zero point, which are single values or run along `axis`.
Value dequantize(Node &node, Value input, Value scale, Value zeroPoint, int64_t axis = 0);
/// The same for the node's input `first`, whose scale and zero point are the next two inputs.
inline Value dequantizeInput(Node &node, size_t first, int64_t axis = 0) {
  return dequantize(node, node.getInput(first), node.getInput(first + 1), node.getInput(first + 2),
                    axis);
}
/// A missing zero point is zero, of the type `element`.
Value quantize(Node &node, Value input, Value scale, Value zeroPoint, Type element,
               int64_t axis = 0);
/// A zero point as the integer products take it. Quantizers write a single value at any rank.
Value getProductZeroPoint(Node &node, Value operand, Value zeroPoint);

} // namespace mlir::qc::onnx_import

#endif
