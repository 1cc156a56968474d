#include "Amx.h"

#include "Microkernels/Emulation.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::qc;

/// Offsets into the operand of `ldtilecfg`. In emulation, the registers lie in memory after it.
static constexpr int64_t kPaletteAt = 0, kRowBytesAt = 16, kRowCountsAt = 48,
                         kConfigurationBytes = 64;
static constexpr int64_t kRowBytes = MatrixUnit::kRowBytes,
                         kRegisterBytes = MatrixUnit::kRows * kRowBytes;
static_assert(kConfigurationBytes + MatrixUnit::kRegisters * kRegisterBytes <=
              MatrixUnit::kStateBytes);

static Value integer(ImplicitLocOpBuilder &b, int64_t value, unsigned width = 64) {
  return arith::ConstantIntOp::create(b, value, width);
}

static Value advance(ImplicitLocOpBuilder &b, Value pointer, Value bytes) {
  return LLVM::GEPOp::create(b, pointer.getType(), b.getI8Type(), pointer, ValueRange(bytes));
}

static void store(ImplicitLocOpBuilder &b, Value value, Value pointer, int64_t at = 0) {
  LLVM::StoreOp::create(b, value, advance(b, pointer, integer(b, at)), /*alignment=*/1U);
}

static VectorType getRowType(Builder &b) { return VectorType::get(kRowBytes / 4, b.getI32Type()); }

static Value getZeroRow(ImplicitLocOpBuilder &b) {
  return arith::ConstantOp::create(b, b.getZeroAttr(getRowType(b)));
}

static void writeConfiguration(ImplicitLocOpBuilder &b, Value state,
                               ArrayRef<MatrixUnit::Shape> shapes) {
  store(b, getZeroRow(b), state);
  store(b, integer(b, 1, 8), state, kPaletteAt);
  for (int64_t index : llvm::seq(llvm::size(shapes))) {
    store(b, integer(b, shapes[index].rowBytes, 16), state, kRowBytesAt + 2 * index);
    store(b, arith::TruncIOp::create(b, b.getI8Type(), shapes[index].rows), state,
          kRowCountsAt + index);
  }
}

namespace {

struct Amx final : MatrixUnit {
  static void call(ImplicitLocOpBuilder &b, StringRef name, ValueRange operands) {
    LLVM::CallIntrinsicOp::create(b, b.getStringAttr("llvm.x86." + name), operands);
  }

  void configure(ImplicitLocOpBuilder &b, Value state, ArrayRef<Shape> shapes) const override {
    writeConfiguration(b, state, shapes);
    call(b, "ldtilecfg", state);
  }
  void release(ImplicitLocOpBuilder &b) const override { call(b, "tilerelease", {}); }
  void zero(ImplicitLocOpBuilder &b, Value, int64_t to) const override {
    call(b, "tilezero", integer(b, to, 8));
  }
  void load(ImplicitLocOpBuilder &b, Value, int64_t to, Rows from) const override {
    call(b, "tileloadd64", {integer(b, to, 8), from.start, from.stride});
  }
  void store(ImplicitLocOpBuilder &b, Value, int64_t from, Rows to) const override {
    call(b, "tilestored64", {integer(b, from, 8), to.start, to.stride});
  }
  void accumulate(ImplicitLocOpBuilder &b, Value, int64_t sums, int64_t lhs,
                  int64_t rhs) const override {
    call(b, "tdpbusd", {integer(b, sums, 8), integer(b, lhs, 8), integer(b, rhs, 8)});
  }
};

struct EmulatedAmx final : MatrixUnit {
  static Rows getRegister(ImplicitLocOpBuilder &b, Value state, int64_t index) {
    return {advance(b, state, integer(b, kConfigurationBytes + index * kRegisterBytes)),
            integer(b, kRowBytes)};
  }
  static Value getRow(ImplicitLocOpBuilder &b, Rows rows, Value row) {
    return advance(b, rows.start, arith::MulIOp::create(b, row, rows.stride));
  }
  static Value loadRow(ImplicitLocOpBuilder &b, Rows rows, Value row) {
    return LLVM::LoadOp::create(b, getRowType(b), getRow(b, rows, row), /*alignment=*/1U);
  }
  /// Visits the rows that the register is configured to have.
  static void forEachRow(ImplicitLocOpBuilder &b, Value state, int64_t index,
                         function_ref<void(Value)> body) {
    Value count =
        LLVM::LoadOp::create(b, b.getI8Type(), advance(b, state, integer(b, kRowCountsAt + index)));
    count = arith::ExtUIOp::create(b, b.getI64Type(), count);
    Value begin = integer(b, 0), step = integer(b, 1);
    auto loop = scf::ForOp::create(b, begin, count, step);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    body(loop.getInductionVar());
  }
  static void copy(ImplicitLocOpBuilder &b, Value state, int64_t index, Rows from, Rows to) {
    forEachRow(b, state, index, [&](Value row) {
      Value values = loadRow(b, from, row);
      ::store(b, values, getRow(b, to, row));
    });
  }

  void configure(ImplicitLocOpBuilder &b, Value state, ArrayRef<Shape> shapes) const override {
    writeConfiguration(b, state, shapes);
  }
  void release(ImplicitLocOpBuilder &) const override {}
  void zero(ImplicitLocOpBuilder &b, Value state, int64_t to) const override {
    Rows rows = getRegister(b, state, to);
    Value zeros = getZeroRow(b);
    forEachRow(b, state, to, [&](Value row) { ::store(b, zeros, getRow(b, rows, row)); });
  }
  void load(ImplicitLocOpBuilder &b, Value state, int64_t to, Rows from) const override {
    copy(b, state, to, from, getRegister(b, state, to));
  }
  void store(ImplicitLocOpBuilder &b, Value state, int64_t from, Rows to) const override {
    copy(b, state, from, getRegister(b, state, from), to);
  }
  void accumulate(ImplicitLocOpBuilder &b, Value state, int64_t sums, int64_t lhs,
                  int64_t rhs) const override {
    Rows results = getRegister(b, state, sums), left = getRegister(b, state, lhs);
    Rows right = getRegister(b, state, rhs);
    auto asBytes = [&](Value words) {
      return vector::BitCastOp::create(b, VectorType::get(kRowBytes, b.getI8Type()), words);
    };
    forEachRow(b, state, sums, [&](Value row) {
      Rows tuples = {getRow(b, left, row), integer(b, 4)};
      forEachRow(b, state, rhs, [&](Value k) {
        Value tuple = LLVM::LoadOp::create(b, b.getI32Type(), getRow(b, tuples, k));
        Value repeated = asBytes(vector::BroadcastOp::create(b, getRowType(b), tuple));
        Value weights = asBytes(loadRow(b, right, k));
        Value next = emulateVpdpbusd(b, loadRow(b, results, row), repeated, weights);
        ::store(b, next, getRow(b, results, row));
      });
    });
  }
};

} // namespace

const MatrixUnit &qc::getAmx(bool emulated) {
  static const Amx real;
  static const EmulatedAmx plain;
  return emulated ? static_cast<const MatrixUnit &>(plain) : real;
}
