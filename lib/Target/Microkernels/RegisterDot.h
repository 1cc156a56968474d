// Multiplying with an instruction that adds a few products to each lane of a register.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_REGISTERDOT_H
#define QUANTC_LIB_TARGET_MICROKERNELS_REGISTERDOT_H

#include "Microkernel.h"

namespace mlir::qc {

/// An instruction, or a short sequence of them, that adds products to an accumulator.
struct Dot {
  /// `lhs` and `rhs` are vectors with one tuple for each lane.
  std::function<Value(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs)> accumulate;
  /// Whether to load each initial sum, since copying or clearing a register takes a vector pipe.
  bool avoidsCopies = false;
};

std::shared_ptr<const Multiplier> makeRegisterDot(Geometry geometry, Dot dot);

/// The parts of a microkernel that keeps its tile in vector registers.
class RegisterTile {
public:
  using Values = Emitter::Values;

  RegisterTile(Microkernel &microkernel, const Dot &dot);

  /// Returns the initial sums, as one value for each register of the tile, row by row.
  Values start();
  /// Adds the products of `count` iterations, with one load from each row.
  Values iterate(const Index &iterationInSegment, const Index &iteration, Values sums,
                 int64_t count = 1);
  void store(ValueRange sums);

  /// Loads the tuples that `count` iterations take from a row, with a tuple in each lane.
  Value loadLhs(int64_t row, const Index &iterationInSegment, int64_t count = 1);
  /// Shuffles the lanes of two results of loadLhs into the left operand of an instruction.
  Value spread(Value first, Value second, ArrayRef<int64_t> lanes);
  /// Loads one tuple of each column, into as many registers as a row of the tile has.
  Values loadRhs(const Index &tuple);
  VectorType getOperandType() const;
  int64_t getRegistersPerRow() const { return registersPerRow; }

private:
  Microkernel &microkernel;
  Emitter &e;
  const Geometry &geometry;
  const Dot &dot;
  int64_t registersPerRow;
};

/// Emits a microkernel for each height that a tile can have, and calls the one that fits.
class RegisterTileEmitter : public TileEmitter {
public:
  RegisterTileEmitter(Emitter &e, const ProductSetup &setup, const Dot &dot)
      : TileEmitter(e, setup), dot(dot) {}

  void multiplyInterleaved(const TileOperands &operands, int64_t steps,
                           function_ref<void(const Index &)> emitStep) override;

protected:
  void callMicrokernel(const Index &height, const TileOperands &operands) override {
    callForHeight(height, operands, setup.heights);
  }
  /// If the last strip has few columns, it gets a narrower microkernel.
  void multiply(const TileRows &tile, const Strip &strip, const TileOperands &operands) override;
  /// Emits the loop over the depth, and returns the sums.
  virtual Emitter::Values accumulate(Microkernel &microkernel, RegisterTile &tile);

  const Dot &dot;

private:
  void call(const Panels &panels, int64_t rows, const TileOperands &operands);
  void callForHeight(const Index &height, const TileOperands &operands,
                     ArrayRef<int64_t> candidates);
};

} // namespace mlir::qc

#endif
