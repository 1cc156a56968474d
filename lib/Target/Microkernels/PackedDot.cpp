#include "PackedDot.h"

#include "Families.h"
#include "Microkernel.h"
#include "PackedTile.h"
#include "Repacking.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qc;

/// The sums of more rows would not fit the registers.
static constexpr int64_t kMostRows = 8;

static std::string getKey(StringRef kind, const ProductSetup &setup) {
  return kind.str() + describePackedWeights(setup) + " " + std::to_string(setup.sumsStride);
}

/// These microkernels are long, so there is one only for each power of two. A tile of 7 rows has
/// parts of 4, 2 and 1. `call` gets the name for each part's microkernel, which starts with
/// `prefix`.
static void forEachPart(Emitter &e, const ProductSetup &setup, const Index &height,
                        const TileOperands &given, StringRef prefix,
                        function_ref<void(PackedRows &, StringRef kind)> call) {
  const PackedFormat &format = *setup.panels.packed;
  auto callFrom = [&](const Index &first, int64_t count) {
    const Dim &rowStride = given.layout.rowStride;
    PackedRows rows = {count, e.advance(given.lhs, e.getI8Type(), first * rowStride),
                       e.size(rowStride),
                       e.advance(given.sums, e.getF32Type(), first * given.sumsStride)};
    std::string kind = llvm::formatv("{0}_{1}_{2}_{3}x{4}", prefix, format.isInteger ? "i8" : "f32",
                                     format.bits, count, setup.panels.tile.getColumns());
    call(rows, kind);
  };
  auto keepBits = [&](int64_t mask) {
    return Index(e, e.make<arith::AndIOp>(height, e.size(mask)));
  };
  if (setup.heights.front() >= kMostRows)
    e.loop(e.size(0), keepBits(-kMostRows), kMostRows,
           [&](const Index &first) { callFrom(first, kMostRows); });
  for (int64_t part = kMostRows / 2; part > 0; part /= 2)
    if (llvm::any_of(setup.heights, [&](int64_t each) { return each & part; }))
      e.when(keepBits(part).isEqual(part), [&] { callFrom(keepBits(-2 * part), part); });
}

namespace {

class PackedTileEmitter final : public TileEmitter {
public:
  PackedTileEmitter(Emitter &e, const ProductSetup &setup, const PackedInstructions &dot)
      : TileEmitter(e, setup), dot(dot) {}

  void multiply(const TileRows &tile, const Strip &strip, const TileOperands &given) override {
    weights.emplace(e, setup, strip);
    callMicrokernel(tile.height, given);
  }

private:
  void callMicrokernel(const Index &height, const TileOperands &given) override {
    forEachPart(e, setup, height, given, "blocks", [&](PackedRows &rows, StringRef kind) {
      PackedOperands operands = *weights;
      callShared(e, kind, getKey(kind, setup),
                 operands.listAfter({&rows.start, &rows.stride, &rows.sums}), [&](Emitter &inner) {
                   PackedStrip stored(inner, setup, operands);
                   emitPackedTile(stored, dot, rows, operands.blocks);
                 });
    });
  }

  const PackedInstructions &dot;
  /// Those of the current strip.
  std::optional<PackedOperands> weights;
};

class PackedDot final : public Multiplier {
public:
  PackedDot(int64_t lanes, Tile tile, PackedInstructions instructions)
      : Multiplier({Geometry::Lhs::I8,
                    lanes,
                    kCodeTupleBytes,
                    {tile},
                    /*unroll=*/1,
                    /*hasEachHeight=*/false}),
        instructions(instructions) {}

  /// The microkernel prefetches the next strip by itself.
  bool prefetches() const override { return false; }

  std::unique_ptr<TileEmitter> start(Emitter &e, const ProductSetup &setup) const override {
    return std::make_unique<PackedTileEmitter>(e, setup, instructions);
  }

private:
  PackedInstructions instructions;
};

/// A strip that has been unpacked into memory. It is a list of lines with four bytes for each
/// column. In an integer product, a block has the lines of each field's tuples, and then one for
/// each factor. In a float product it has a line for each weight.
class UnpackedStrip final : public StripReader {
public:
  UnpackedStrip(Emitter &e, const ProductSetup &setup, const PackedInstructions &dot, Value start)
      : StripReader(e, setup), fields(listFields(format, dot)), factors(listFactors(setup)),
        codeLines(llvm::size(fields) * steps * stepTuples), start(start) {}

  int64_t getBlockBytes() const {
    return (format.isInteger ? codeLines + llvm::size(factors) : format.blockSize) * getLineBytes();
  }

  Value loadField(int64_t reg, const Index &block, const Index &step, int64_t tuple,
                  ByteField field) override {
    return e.load(bytes, locateField(reg, block, step, tuple, field));
  }
  Value loadFactor(int64_t reg, const Index &block, Factor factor) override {
    return e.load(floats, locateFactor(reg, block, factor));
  }

  LoadWeights startFloatBlock(const Index &block) override {
    return [=](int64_t reg, const Index &run, int64_t code) {
      return e.load(floats, locateWeight(reg, block, run, code));
    };
  }

  void copyBlock(StripReader &from, const Index &block) {
    from.prefetchBlock(block);
    format.isInteger ? copyFields(from, block) : copyWeights(from, block);
  }

private:
  void copyWeights(StripReader &from, const Index &block) {
    LoadWeights load = from.startFloatBlock(block);
    int64_t runCodes = format.getRunCodes();
    e.loop(e.size(0), e.size(format.blockSize / runCodes), 1, [&](const Index &run) {
      from.prefetchRun(block, run);
      for (int64_t reg : llvm::seq(registers))
        for (int64_t code : llvm::seq(runCodes))
          e.store(load(reg, run, code), locateWeight(reg, block, run, code));
    });
  }

  void copyFields(StripReader &from, const Index &block) {
    e.loop(e.size(0), e.size(steps), 1, [&](const Index &step) {
      from.prefetchStep(block, step);
      for (int64_t reg : llvm::seq(registers))
        for (ByteField field : fields) {
          // LLVM merges the equal loads among these only if no store lies between them.
          auto tuples = llvm::map_to_vector(llvm::seq(stepTuples), [&](int64_t tuple) {
            return from.loadField(reg, block, step, tuple, field);
          });
          for (int64_t tuple : llvm::seq(stepTuples))
            e.store(tuples[tuple], locateField(reg, block, step, tuple, field));
        }
    });
    for (Factor factor : factors)
      for (int64_t reg : llvm::seq(registers))
        e.store(from.loadFactor(reg, block, factor), locateFactor(reg, block, factor));
  }

  int64_t getLineBytes() const { return registers * lanes * kCodeTupleBytes; }

  Value locate(int64_t reg, const Index &block, const Index &line) {
    return e.advance(start, byte,
                     block * getBlockBytes() + line * getLineBytes() +
                         reg * lanes * kCodeTupleBytes);
  }
  Value locateField(int64_t reg, const Index &block, const Index &step, int64_t tuple,
                    ByteField field) {
    int64_t number = field.shift == fields.front().shift ? 0 : 1;
    return locate(reg, block, (step + number * steps) * stepTuples + tuple);
  }
  Value locateWeight(int64_t reg, const Index &block, const Index &run, int64_t code) {
    return locate(reg, block, run * format.getRunCodes() + code);
  }
  Value locateFactor(int64_t reg, const Index &block, Factor factor) {
    return locate(reg, block, e.size(codeLines + (llvm::find(factors, factor) - factors.begin())));
  }

  SmallVector<ByteField, 2> fields;
  SmallVector<Factor, 3> factors;
  int64_t codeLines;
  Value start;
};

/// The rows are read where they are, so only the strips have copies.
class UnpackedCopies final : public Repacking {
public:
  UnpackedCopies(Emitter &e, const ProductSetup &setup, const PackedInstructions &dot)
      : Repacking(e, setup), dot(dot) {}

  Dim getTileBytes() const override { return 0; }
  Dim getStripBytes() const override {
    return panels.getIterations() * UnpackedStrip(e, setup, dot, {}).getBlockBytes();
  }
  void copyTile(const TileRows &, Value) override {}

  void copyStrip(const Strip &strip, Value to) override {
    PackedOperands operands(e, setup, strip);
    callShared(e, "unpack_strip", getKey("unpack_strip", setup), operands.listAfter(&to),
               [&](Emitter &inner) {
                 PackedStrip stored(inner, setup, operands);
                 UnpackedStrip copy(inner, setup, dot, to);
                 inner.loop(inner.size(0), {inner, operands.blocks}, 1,
                            [&](const Index &block) { copy.copyBlock(stored, block); });
               });
  }

  void multiply(const Index &height, const TileOperands &given, Value, Value copy) override {
    forEachPart(e, setup, height, given, "unpacked", [&](PackedRows &rows, StringRef kind) {
      Value start = copy, blocks = given.iterations;
      callShared(e, kind, getKey(kind, setup),
                 {&rows.start, &rows.stride, &rows.sums, &start, &blocks}, [&](Emitter &inner) {
                   UnpackedStrip weights(inner, setup, dot, start);
                   emitPackedTile(weights, dot, rows, blocks);
                 });
    });
  }

private:
  PackedInstructions dot;
};

} // namespace

/// Whether unpacking takes a fair share of a tile's instructions. A copy is larger than the stored
/// strip, so it is slower to read.
static bool gainsFromCopies(const ProductSetup &setup, const PackedInstructions &dot) {
  const PackedFormat &format = *setup.panels.packed;
  if (!format.isInteger || format.getHighBits() || format.superBlockSize || !format.table.empty())
    return true;
  bool takesStoredBytes = format.bits == 8 && dot.wholeBytes != WholeBytes::None;
  return !takesStoredBytes && setup.panels.tile.rows < kMostRows;
}

std::shared_ptr<const Multiplier> qc::makePackedDot(int64_t lanes, Tile tile,
                                                    PackedInstructions instructions) {
  return std::make_shared<PackedDot>(lanes, tile, instructions);
}

std::shared_ptr<const Multiplier> qc::makeUnpackingDot(int64_t lanes, Tile tile,
                                                       PackedInstructions instructions) {
  // A copy costs about as much as unpacking for three tiles.
  constexpr int64_t kFewestTiles = 4;
  auto start = [=](Emitter &e, const ProductSetup &setup) -> std::unique_ptr<Repacking> {
    auto copies = std::make_unique<UnpackedCopies>(e, setup, instructions);
    // Each tile reads the whole copy, which must stay in the cache beside the rows.
    bool fits = (copies->getStripBytes() - kServerCaches.level2 / 2).isKnownNegative();
    return fits && gainsFromCopies(setup, instructions) ? std::move(copies) : nullptr;
  };
  return makeRepacking(makePackedDot(lanes, tile, instructions), kFewestTiles * tile.rows,
                       /*readLength=*/1, start);
}
