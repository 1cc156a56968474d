// Multiplying with an instruction that adds a few products to each lane of a register.

#ifndef QUANTC_LIB_TARGET_MICROKERNELS_REGISTERDOT_H
#define QUANTC_LIB_TARGET_MICROKERNELS_REGISTERDOT_H

#include "Microkernel.h"

namespace mlir::qc {

/// An instruction, or a short sequence of them, that adds products to an accumulator.
struct Dot {
  /// `lhs` and `rhs` are vectors with one tuple for each lane.
  std::function<Value(ImplicitLocOpBuilder &builder, Value sums, Value lhs, Value rhs)> accumulate;
  /// The rows in one register of sums. If there are two, `lhs` has a tuple of each.
  int64_t rows = 1;
};

std::shared_ptr<const Multiplier> makeRegisterDot(Geometry geometry, Dot dot);

/// The parts of a microkernel that keeps its tile in vector registers.
class RegisterTile {
public:
  using Values = Emitter::Values;

  RegisterTile(Microkernel &microkernel, const Dot &dot);

  /// What the sums start from: a register for each part of the tile, row by row.
  Values start();
  /// Adds the products of one iteration.
  Values iterate(const Index &iterationInSegment, const Index &iteration, Values sums);
  void store(ValueRange sums);

  /// A vector with one lane for each tuple that an iteration takes from the row.
  Value loadLhs(int64_t row, const Index &iterationInSegment);
  /// The left operand of an instruction, from the lanes of two results of loadLhs.
  Value spread(Value first, Value second, ArrayRef<int64_t> lanes);
  /// One tuple of each column, in as many registers as a row of the tile has.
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

/// Has a microkernel for each height that a tile can have.
class RegisterTileEmitter : public TileEmitter {
public:
  RegisterTileEmitter(Emitter &e, const ProductSetup &setup, const Dot &dot)
      : TileEmitter(e, setup), dot(dot) {}

protected:
  void callMicrokernel(const Index &height, const TileOperands &operands) override {
    callForHeight(height, operands, setup.panels.tile.rows);
  }
  /// Emits the loop over the depth, and returns the sums.
  virtual Emitter::Values accumulate(Microkernel &microkernel, RegisterTile &tile);

  const Dot &dot;

private:
  void callForHeight(const Index &height, const TileOperands &operands, int64_t candidate);
};

} // namespace mlir::qc

#endif
