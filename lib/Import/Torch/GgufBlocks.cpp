// Takes the codes and scales out of GGUF's blocks. No number changes on the way.

#include "GgufBlocks.h"

#include "mlir/IR/Diagnostics.h"

using namespace mlir;
using namespace mlir::qc;

namespace {

/// Where the fields of one of GGUF's blocks go, each in a byte of its own.
struct Fields {
  uint8_t *codes;
  int8_t *subScales, *subOffsets;
};

/// What GGUF calls a block is a super-block here, if it has scales of two levels.
struct BlockType {
  StringLiteral name;
  int64_t values, bytes;
  int64_t bits, blockSize, zeroPoint;
  /// The first byte of the scale, and of the offset. Both are f16, unless the scale is an exponent.
  int64_t scaleAt;
  std::optional<int64_t> offsetAt;
  bool hasExponent;
  ArrayRef<float> table;
  void (*unpack)(const uint8_t *block, const Fields &to);
};

} // namespace

/// Adds fields of `width` bits to `count` values, from the bit `lowest` on. The bytes come in runs.
/// The lowest fields of a run belong to `run` consecutive values, the next fields to the next `run`
/// values, and so on.
template <int width, int run>
static void addFields(const uint8_t *from, uint8_t *to, int count, int lowest = 0) {
  constexpr int kPerByte = 8 / width;
  for (int first = 0; first < count; first += run * kPerByte, from += run)
    for (int field = 0; field < kPerByte; ++field)
      for (int i = 0; i < run; ++i)
        to[first + field * run + i] |= (from[i] >> field * width & ((1 << width) - 1)) << lowest;
}

template <int start>
static void unpackNibbles(const uint8_t *block, const Fields &to) {
  addFields<4, 16>(block + start, to.codes, 32);
}

template <int start>
static void unpackFiveBits(const uint8_t *block, const Fields &to) {
  addFields<1, 1>(block + start, to.codes, 32, /*lowest=*/4);
  unpackNibbles<start + 4>(block, to);
}

static void unpackQ8(const uint8_t *block, const Fields &to) {
  for (int i = 0; i < 32; ++i)
    to.codes[i] = block[2 + i] ^ 0x80;
}

/// Sub-scales of 6 bits, which are stored plus 32, with their low and their high bits apart.
template <int lowRun, int highRun, int count>
static void unpackSignedSubScales(const uint8_t *low, const uint8_t *high, const Fields &to) {
  std::array<uint8_t, count> stored = {};
  addFields<4, lowRun>(low, stored.data(), count);
  addFields<2, highRun>(high, stored.data(), count, /*lowest=*/4);
  for (int i = 0; i < count; ++i)
    to.subScales[i] = static_cast<int8_t>(stored[i] - 32);
}

static void unpackQ2K(const uint8_t *block, const Fields &to) {
  for (int i = 0; i < 16; ++i) {
    to.subScales[i] = static_cast<int8_t>(block[i] & 15);
    to.subOffsets[i] = static_cast<int8_t>(block[i] >> 4);
  }
  addFields<2, 32>(block + 16, to.codes, 256);
}

static void unpackQ3K(const uint8_t *block, const Fields &to) {
  addFields<1, 32>(block, to.codes, 256, /*lowest=*/2);
  addFields<2, 32>(block + 32, to.codes, 256);
  unpackSignedSubScales<8, 4, 16>(block + 96, block + 104, to);
}

/// Twelve bytes hold eight sub-scales and eight sub-offsets of 6 bits. The first four of each fill
/// the low bits of eight bytes. The others have their high bits above those, and their low bits in
/// the last four bytes.
static void unpackScalePairs(const uint8_t *from, const Fields &to) {
  for (int i = 0; i < 4; ++i) {
    to.subScales[i] = static_cast<int8_t>(from[i] & 63);
    to.subOffsets[i] = static_cast<int8_t>(from[4 + i] & 63);
    to.subScales[4 + i] = static_cast<int8_t>(from[i] >> 6 << 4 | (from[8 + i] & 15));
    to.subOffsets[4 + i] = static_cast<int8_t>(from[4 + i] >> 6 << 4 | from[8 + i] >> 4);
  }
}

static void unpackQ4K(const uint8_t *block, const Fields &to) {
  unpackScalePairs(block + 4, to);
  addFields<4, 32>(block + 16, to.codes, 256);
}

static void unpackQ5K(const uint8_t *block, const Fields &to) {
  unpackScalePairs(block + 4, to);
  addFields<1, 32>(block + 16, to.codes, 256, /*lowest=*/4);
  addFields<4, 32>(block + 48, to.codes, 256);
}

static void unpackQ6K(const uint8_t *block, const Fields &to) {
  addFields<4, 64>(block, to.codes, 256);
  addFields<2, 32>(block + 128, to.codes, 256, /*lowest=*/4);
  std::memcpy(to.subScales, block + 192, 16);
}

static void unpackIQ4XS(const uint8_t *block, const Fields &to) {
  unpackSignedSubScales<1, 1, 8>(block + 4, block + 2, to);
  addFields<4, 16>(block + 8, to.codes, 256);
}

static constexpr std::array<float, kCodeTableSize> kNonlinear = {
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
/// The floats of 4 bits, doubled so that they are integers. Their scale is halved.
static constexpr std::array<float, kCodeTableSize> kDoubledFloats = {
    0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// clang-format off
static constexpr BlockType kBlockTypes[] = {
    // name, values, bytes, bits, blockSize, zeroPoint, scaleAt, offsetAt, hasExponent, table
    {"Q4_0",    32,  18, 4, 32,   8,   0, {}, false, {}, unpackNibbles<2>},
    {"Q4_1",    32,  20, 4, 32,   0,   0,  2, false, {}, unpackNibbles<4>},
    {"Q5_0",    32,  22, 5, 32,  16,   0, {}, false, {}, unpackFiveBits<2>},
    {"Q5_1",    32,  24, 5, 32,   0,   0,  2, false, {}, unpackFiveBits<4>},
    {"Q8_0",    32,  34, 8, 32, 128,   0, {}, false, {}, unpackQ8},
    {"Q2_K",   256,  84, 2, 16,   0,  80, 82, false, {}, unpackQ2K},
    // Codes of 3 bits need blocks of 32, so these take 4.
    {"Q3_K",   256, 110, 4, 16,   4, 108, {}, false, {}, unpackQ3K},
    {"Q4_K",   256, 144, 4, 32,   0,   0,  2, false, {}, unpackQ4K},
    {"Q5_K",   256, 176, 5, 32,   0,   0,  2, false, {}, unpackQ5K},
    {"Q6_K",   256, 210, 6, 16,  32, 208, {}, false, {}, unpackQ6K},
    {"IQ4_NL",  32,  18, 4, 32,   0,   0, {}, false, kNonlinear, unpackNibbles<2>},
    {"IQ4_XS", 256, 136, 4, 32,   0,   0, {}, false, kNonlinear, unpackIQ4XS},
    {"MXFP4",   32,  17, 4, 32,   0,   0, {}, true,  kDoubledFloats, unpackNibbles<1>}};
// clang-format on

/// Takes one number from the same place in each block.
static Tensor collect(const Tensor &rows, const BlockType &type, Type element, int64_t start) {
  Tensor numbers(element, rows.size() / type.bytes);
  int64_t width = getByteWidth(element);
  for (int64_t i : llvm::seq(numbers.size()))
    std::memcpy(&numbers.getMutableBytes()[i * width], &rows.getBytes()[i * type.bytes + start],
                width);
  return numbers;
}

/// Null for a tensor that is absent.
template <typename Byte>
static Byte *getPart(Tensor &tensor, int64_t index, int64_t parts) {
  auto *first = reinterpret_cast<Byte *>(tensor.getMutableBytes().data());
  return first + tensor.size() / parts * index;
}

static BlockWeights unpackRows(const Tensor &rows, const BlockType &type,
                               const BlockWeights::Format &format) {
  Builder types(rows.getElementType().getContext());
  Type byte = rows.getElementType(), half = types.getF16Type();
  BlockWeights::Parameters parameters = {
      collect(rows, type, type.hasExponent ? byte : half, type.scaleAt)};
  parameters.table.assign(type.table.begin(), type.table.end());
  parameters.zeroPoints = Tensor(byte, {});
  parameters.zeroPoints.setInt(0, type.zeroPoint);
  if (type.offsetAt)
    parameters.offsets = collect(rows, type, half, *type.offsetAt);
  if (format.superBlockSize)
    parameters.subScales = Tensor(types.getI8Type(), {format.columns, format.getBlocks()});
  if (format.superBlockSize && type.offsetAt) {
    parameters.subOffsets = Tensor(types.getI8Type(), {format.columns, format.getBlocks()});
    // The types with two levels subtract their offsets.
    constexpr int64_t kSignBit = 0x8000;
    for (int64_t i : llvm::seq(parameters.offsets.size()))
      parameters.offsets.setInt(i, parameters.offsets.getInt(i) ^ kSignBit);
  }

  Tensor codes(byte, {format.columns, format.depth});
  const auto *blocks = reinterpret_cast<const uint8_t *>(rows.getBytes().data());
  int64_t count = rows.size() / type.bytes;
  for (int64_t i : llvm::seq(count))
    type.unpack(blocks + i * type.bytes,
                {getPart<uint8_t>(codes, i, count), getPart<int8_t>(parameters.subScales, i, count),
                 getPart<int8_t>(parameters.subOffsets, i, count)});
  return {format, BlockWeights::packCodes(format, codes), parameters};
}

std::optional<BlockWeights> torch_import::readGgufBlocks(Location loc, const Tensor &rows,
                                                         StringRef typeName) {
  const BlockType *type =
      llvm::find_if(kBlockTypes, [&](const BlockType &each) { return each.name == typeName; });
  if (type == std::end(kBlockTypes)) {
    auto names = llvm::map_range(kBlockTypes, [](const BlockType &each) { return each.name; });
    emitError(loc) << "the type '" << typeName << "' is not supported; expected one of "
                   << llvm::join(names, ", ");
    return std::nullopt;
  }
  int64_t rowBytes = rows.getRank() < 2 ? 0 : rows.getShape().back();
  BlockWeights::Format format = {rowBytes ? rows.size() / rowBytes : 0,
                                 rowBytes / type->bytes * type->values, type->bits, type->blockSize,
                                 type->values == type->blockSize ? 0 : type->values};
  if (!rows.getElementType().isUnsignedInteger(8) || rowBytes % type->bytes || !format.isValid()) {
    emitError(loc) << "expected rows of uint8, with whole blocks of " << type->bytes << " bytes";
    return std::nullopt;
  }
  return unpackRows(rows, *type, format);
}
