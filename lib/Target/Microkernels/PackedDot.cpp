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
/// With fewer tiles than this, no copy of a strip pays.
static constexpr int64_t kFewestTiles = 3;

/// Whether one shift and one mask unpack the codes, and the scales need no arithmetic.
static bool isCheapToUnpack(const PackedFormat &format) {
  return format.isInteger && !format.getHighBits() && !format.superBlockSize &&
         format.table.empty();
}

static std::string getKey(StringRef kind, const ProductSetup &setup) {
  return kind.str() + describePackedWeights(setup) + " " + std::to_string(setup.sumsStride);
}

/// Returns `count` rows of a tile, from `first` on.
static PackedRows takeRows(Emitter &e, const TileOperands &given, const Index &first,
                           int64_t count) {
  const Dim &rowStride = given.layout.rowStride;
  return {count,
          e.advance(given.lhs, e.getI8Type(), first * rowStride),
          e.size(rowStride),
          e.advance(given.sums, e.getF32Type(), first * given.sumsStride),
          given.prefetch,
          given.prefetchStride};
}

static std::string nameMicrokernel(StringRef prefix, const ProductSetup &setup, int64_t rows) {
  const PackedFormat &format = *setup.panels.packed;
  return llvm::formatv("{0}_{1}_{2}_{3}x{4}", prefix, format.isInteger ? "i8" : "f32", format.bits,
                       rows, setup.panels.tile.getColumns());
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
  /// These microkernels are long, so there are only those for 8 rows, for 4, and for what is left.
  void callMicrokernel(const Index &height, const TileOperands &given) override {
    // Only a single row has streams.
    if (given.prefetchStreams != 0) {
      PackedRows row = takeRows(e, given, e.size(0), 1);
      row.prefetchStreams = given.prefetchStreams;
      return call(row);
    }
    constexpr int64_t kHalf = kMostRows / 2;
    auto mayBe = [&](auto test) { return llvm::any_of(setup.heights, test); };
    Index eights = height / kMostRows * kMostRows, fours = height / kHalf * kHalf;
    if (setup.heights.front() >= kMostRows)
      e.loop(e.size(0), eights, kMostRows,
             [&](const Index &first) { call(takeRows(e, given, first, kMostRows)); });
    if (mayBe([](int64_t each) { return each % kMostRows >= kHalf; }))
      e.when(eights.isLess(fours), [&] { call(takeRows(e, given, eights, kHalf)); });
    for (int64_t rest : llvm::seq<int64_t>(1, kHalf))
      if (mayBe([&](int64_t each) { return each % kHalf == rest; }))
        e.when((height - fours).isEqual(rest), [&] { call(takeRows(e, given, fours, rest)); });
  }

  void call(PackedRows rows) {
    PackedOperands operands = *weights;
    std::string kind = nameMicrokernel("blocks", setup, rows.count);
    if (rows.prefetchStreams != 0)
      kind += "_fetching_" + std::to_string(rows.prefetchStreams);
    callShared(e, kind, getKey(kind, setup), operands.listAfter(rows.listOperands()),
               [&](Emitter &inner) {
                 PackedStrip stored(inner, setup, operands);
                 emitPackedTile(stored, dot, rows, operands.blocks);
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
    from.prefetchParameters(block);
    format.isInteger ? copyFields(from, block) : copyWeights(from, block);
  }

private:
  void copyWeights(StripReader &from, const Index &block) {
    LoadWeights load = from.startFloatBlock(block);
    int64_t runCodes = format.getRunCodes();
    e.loop(e.size(0), e.size(format.blockSize / runCodes), 1, [&](const Index &run) {
      for (int64_t reg : llvm::seq(registers))
        for (int64_t code : llvm::seq(runCodes))
          e.store(load(reg, run, code), locateWeight(reg, block, run, code));
    });
  }

  void copyFields(StripReader &from, const Index &block) {
    e.loop(e.size(0), e.size(steps), 1, [&](const Index &step) {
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

  int64_t getFewestRows() const override { return countFewestTiles() * panels.tile.rows; }
  bool takesLowTiles() const override { return false; }

  void multiply(const Index &, const TileOperands &given, Value, Value copy) override {
    PackedRows rows = takeRows(e, given, e.size(0), panels.tile.rows);
    rows.fewestTiles = countFewestTiles();
    Value blocks = given.iterations;
    SmallVector<Value *> operands = rows.listOperands();
    operands.append({&copy, &blocks});
    std::string kind = nameMicrokernel("unpacked", setup, rows.count);
    callShared(e, kind, getKey(kind, setup), operands, [&](Emitter &inner) {
      UnpackedStrip weights(inner, setup, dot, copy);
      emitPackedTile(weights, dot, rows, blocks);
    });
  }

private:
  /// The less a tile saves by reading the copy, the more tiles it takes to pay for it.
  int64_t countFewestTiles() const {
    constexpr int64_t kFewestForCheapCodes = 8;
    return isCheapToUnpack(*panels.packed) ? kFewestForCheapCodes : kFewestTiles;
  }

  PackedInstructions dot;
};

} // namespace

/// Whether unpacking takes a fair share of a tile's instructions. A copy is larger than the stored
/// strip, so it is slower to read.
static bool gainsFromCopies(const ProductSetup &setup, const PackedInstructions &dot) {
  const PackedFormat &format = *setup.panels.packed;
  if (!isCheapToUnpack(format))
    return true;
  bool takesStoredBytes = format.bits == 8 && dot.wholeBytes != WholeBytes::None;
  // Sums of 16 bits take two instructions for each tuple, where a dot instruction takes one.
  return !takesStoredBytes && (!dot.widen || setup.panels.tile.rows < kMostRows);
}

std::shared_ptr<const Multiplier> qc::makePackedDot(int64_t lanes, Tile tile,
                                                    PackedInstructions instructions) {
  return std::make_shared<PackedDot>(lanes, tile, instructions);
}

std::shared_ptr<const Multiplier> qc::makeUnpackingDot(int64_t lanes, Tile tile,
                                                       PackedInstructions instructions) {
  auto start = [=](Emitter &e, const ProductSetup &setup) -> std::unique_ptr<Repacking> {
    auto copies = std::make_unique<UnpackedCopies>(e, setup, instructions);
    // Each tile reads the whole copy, which must stay in the cache beside the rows.
    bool fits = (copies->getStripBytes() - kServerCaches.level2 / 2).isKnownNegative();
    return fits && gainsFromCopies(setup, instructions) ? std::move(copies) : nullptr;
  };
  return makeRepacking(makePackedDot(lanes, tile, instructions), kFewestTiles * tile.rows,
                       /*readLength=*/1, start);
}
