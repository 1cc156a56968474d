#include "quantc/Target/ByteTable.h"

#include "Families.h"
#include "quantc/Emitter/Shuffles.h"

using namespace mlir;
using namespace mlir::qc;
using Values = Emitter::Values;

static constexpr int64_t kTableBytes = 256;

static Values loadTable(Emitter &e, Value table, VectorType part) {
  int64_t bytes = part.getNumElements() * getByteWidth(part.getElementType());
  return llvm::map_to_vector(llvm::seq(kTableBytes / bytes), [&](int64_t index) {
    return e.load(part, e.advance(table, e.getI8Type(), e.size(index * bytes)));
  });
}

template <typename Op>
static Value withNumber(Emitter &e, Value x, int64_t number) {
  return e.make<Op>(x, e.constant(x.getType(), static_cast<double>(number)));
}

/// Each lane takes `second` if this bit of its index is set, and otherwise `first`.
static Value chooseByBit(Emitter &e, Value indices, int bit, Value first, Value second) {
  Value isSet = e.make<arith::CmpIOp>(arith::CmpIPredicate::ne,
                                      withNumber<arith::AndIOp>(e, indices, int64_t{1} << bit),
                                      e.constant(indices.getType(), 0));
  return e.select(isSet, second, first);
}

/// `vpermi2w` picks two entries from half of the table, once for the even lanes and once for the
/// odd ones, and `vpshufb` picks one of the two. Permutes of bytes would need AVX-512 VBMI.
static Value lookUpWithAvx512(Emitter &e, Value table, Value bytes) {
  auto type = cast<VectorType>(bytes.getType());
  int64_t lanes = type.getNumElements();
  auto words = VectorType::get(lanes / 2, e.getI16Type());
  Values parts = loadTable(e, table, words);
  Value indices = e.make<vector::BitCastOp>(words, bytes);
  auto wordStarts = llvm::map_to_vector(
      llvm::seq(lanes), [](int64_t lane) { return static_cast<int8_t>(lane % kLanes / 2 * 2); });
  Value choices = e.make<arith::OrIOp>(
      withNumber<arith::AndIOp>(e, bytes, 1),
      e.make<arith::ConstantOp>(DenseElementsAttr::get(type, ArrayRef(wordStarts))));
  auto lookUp = [&](int firstBit) {
    Value positions = withNumber<arith::ShRUIOp>(e, indices, firstBit + 1);
    auto permute = [&](size_t first) {
      return callIntrinsic(e, "llvm.x86.avx512.vpermi2var.hi.512", words,
                           {parts[first], positions, parts[first + 1]});
    };
    Value lower = permute(0), pairs = chooseByBit(e, indices, firstBit + 7, lower, permute(2));
    return callIntrinsic(e, "llvm.x86.avx512.pshuf.b.512", type,
                         {e.make<vector::BitCastOp>(type, pairs), choices});
  };
  Value even = lookUp(0), odd = lookUp(8);
  return e.make<vector::ShuffleOp>(
      even, odd,
      llvm::map_to_vector(llvm::seq(lanes), [&](int64_t lane) { return lane % 2 * lanes + lane; }));
}

/// `vpshufb` looks up bits 0 to 3 of an index in 16 bytes, and gives zero if bit 7 is set. So an OR
/// of two lookups selects by bit 7, and a tree of blends then selects by bits 4 to 6.
static Value lookUpWithAvx2(Emitter &e, Value table, Value bytes) {
  auto type = cast<VectorType>(bytes.getType());
  bool isWide = type.getNumElements() > kLanes;
  Values parts = loadTable(e, table, VectorType::get(kLanes, e.getI8Type())), found;
  auto shuffle = [&](Value part, Value indices) {
    return callIntrinsic(e, isWide ? "llvm.x86.avx2.pshuf.b" : "llvm.x86.ssse3.pshuf.b.128", type,
                         {isWide ? joinLanes(e, {part, part}) : part, indices});
  };
  Value flipped = withNumber<arith::XOrIOp>(e, bytes, INT8_MIN);
  for (size_t part = 0; part < parts.size() / 2; ++part) {
    Value lower = shuffle(parts[part], bytes);
    found.push_back(e.make<arith::OrIOp>(lower, shuffle(parts[part + parts.size() / 2], flipped)));
  }
  for (int bit = 4; found.size() > 1; ++bit) {
    for (size_t i = 0; i < found.size() / 2; ++i)
      found[i] = chooseByBit(e, bytes, bit, found[2 * i], found[2 * i + 1]);
    found.truncate(found.size() / 2);
  }
  return found.front();
}

/// `tbx` looks up in 64 bytes, and keeps a lane whose index is past them.
static Value lookUpWithNeon(Emitter &e, Value table, Value bytes) {
  Values parts = loadTable(e, table, cast<VectorType>(bytes.getType()));
  // Sixteen loads take longer than the lookup, so let LLVM keep the table in registers.
  for (Value part : parts)
    part.getDefiningOp<LLVM::LoadOp>().setInvariant(true);
  Value found = bytes;
  for (int64_t first = 0; first < llvm::size(parts); first += 4)
    found = callIntrinsic(e, "llvm.aarch64.neon.tbx4", bytes.getType(),
                          {found, parts[first], parts[first + 1], parts[first + 2],
                           parts[first + 3], withNumber<arith::SubIOp>(e, bytes, first * kLanes)});
  return found;
}

Value qc::lookUpBytes(Emitter &e, const Machine &machine, Value table, Value bytes) {
  bool isX86 = machine.architecture == Architecture::X86_64;
  bool isAvx2 = isX86 && !(machine.features & QC_FEATURE_AVX512);
  auto *lookUp = isAvx2 ? lookUpWithAvx2 : isX86 ? lookUpWithAvx512 : lookUpWithNeon;
  int64_t lanes = e.getLanes(), step = isX86 && !isAvx2 ? 4 * kLanes : kLanes;
  if (isAvx2 && lanes % (int64_t{2} * kLanes) == 0)
    step = int64_t{2} * kLanes;
  return mapRegisters(e, bytes, step, [&](Value part) { return lookUp(e, table, part); });
}
