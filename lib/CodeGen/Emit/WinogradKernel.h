// The loops of a convolution by Winograd's algorithm, for any type of factors. A task transforms a
// block of patches into scratch memory, multiplies each term's rows by a sweep of its weights,
// transforms the sums, and applies the epilogue. quantc/Interpreter/Winograd.h has the formulas.

#ifndef QUANTC_LIB_CODEGEN_EMIT_WINOGRADKERNEL_H
#define QUANTC_LIB_CODEGEN_EMIT_WINOGRADKERNEL_H

#include "NestEmitter.h"
#include "quantc/Interpreter/Winograd.h"
#include "quantc/Target/Multiplier.h"

namespace mlir::qc::codegen {

/// The arithmetic of the transforms, on vectors of floats or of integers.
struct TermArithmetic {
  Value add(Value a, Value b) const;
  Value sub(Value a, Value b) const;

  Emitter &e;
};

/// A matrix for each term.
struct Planes {
  Value at(const Index &term, const Index &offset) const {
    return e.advance(start, element, term * stride + offset);
  }
  Value at(int64_t term, const Index &offset) const { return at(e.size(term), offset); }

  Emitter &e;
  Type element;
  Value start;
  int64_t stride;
};

/// A subclass says how inputs and weights become factors, and how sums become results.
class WinogradEmitter {
public:
  virtual ~WinogradEmitter() = default;
  void emit();

protected:
  /// A range of patches times a sweep.
  struct Block {
    /// The coordinates along the axes that have weights of their own.
    SmallVector<Index> outer;
    Index firstPatch, patches, firstStrip, strips;
  };
  /// One register of each term's sums. All count from the start of the block, and `column` from
  /// that of the strip.
  struct SumPosition {
    Index patch, strip, column;
  };
  /// Returns the address of a channel of one of a patch's 16 input pixels.
  using PatchInputs = function_ref<Value(int64_t pixel, const Index &channel)>;

  /// A row of `inputs` is padded to a multiple of `rowStep` factors.
  WinogradEmitter(NestEmitter &e, plan::WinogradOp op, const Multiplier &multiplier,
                  int64_t rowStep);

  /// Fills the row `patch` of each of `inputs`.
  virtual void transformPatch(PatchInputs pixels, const Index &patch) = 0;
  /// Emits what follows the last of a block's patches.
  virtual void finishInputs(const Block &block) {}
  /// Returns each term's panels, from the block's first strip on.
  virtual Planes prepareWeights(const Block &block) = 0;
  /// The memory to prefetch while a strip of a term is multiplied, and its size in bytes.
  virtual std::pair<Value, int64_t> findNextWeights(const Block &block, const Index &term,
                                                    const Index &strip) = 0;
  /// Returns a register of each of a patch's four results.
  virtual Emitter::Values finishPatch(const Block &block, const SumPosition &at) = 0;

  /// Takes more of the thread's scratch memory.
  Value reserve(int64_t bytes);
  Planes reservePlanes(Type element, int64_t elements);
  Value loadSums(int64_t term, const SumPosition &at);
  /// Transforms the sums that `read` gives for each term.
  Emitter::Values transformSums(function_ref<Value(int64_t term)> read);

  NestEmitter &e;
  plan::WinogradOp op;
  const Multiplier &multiplier;
  const Geometry &geometry;
  Tile tile;
  /// `columns` counts those of one strip.
  int64_t channels, columns;
  /// The sums in one register.
  int64_t lanes;
  /// The number of factors in a row of `inputs`, and the most rows that it has.
  int64_t rowLength, maxPatches;
  /// The layout of one term's transformed weights.
  Panels panels;
  int64_t scratchBytes = 0;
  Planes inputs, sums;

private:
  /// Patches that follow each other in a line. `corner` is the first one's first point in the nest,
  /// and `first` its number in the block.
  using RunBody =
      function_ref<void(ArrayRef<Index> corner, const Index &first, const Index &count)>;

  void forEachRun(const Block &block, RunBody body);
  Value locateSums(const Index &term, const SumPosition &at) const;
  SmallVector<int64_t> listTileHeights() const;
  SmallVector<Index> findInputs(size_t axis, const Index &first);
  void transformInputs(const Block &block);
  void multiply(const Block &block);
  void finish(const Block &block);

  Access input;
  size_t lineAxis;
  /// The axes that have weights of their own, and those along which the patches are numbered.
  Dims outerShape, patchShape;
  /// The most patches that a block has in this run.
  Dim blockPatches;
  std::unique_ptr<TileEmitter> tiles;
};

} // namespace mlir::qc::codegen

#endif
