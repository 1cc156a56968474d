#include "RowRounding.h"

#include "Kernels.h"
#include "quantc/Emitter/Shuffles.h"
#include "quantc/Target/Multiplier.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

/// Takes the integers from floats to which kRoundingShift has been added.
static Value takeCodes(Emitter &e, Value shifted) {
  // For two registers, LLVM makes one instruction of this shuffle, but five of a truncation.
  Value halves = e.make<vector::BitCastOp>(VectorType::get(2 * e.getLanes(), e.getI16Type()),
                                           VectorArithmetic{e}.toBits(shifted));
  return takeLanes(e, halves, /*first=*/0, e.getLanes(), /*step=*/2);
}

RowRounder::RowRounder(NestEmitter &e, const RowLimits &limits, const Dim &length)
    : e(e), m{e}, limits(limits), length(length), magnitudes(e, e.getF32Type()),
      squares(e, e.getF32Type()), peaks(e, e.getI32Type()) {
  // A lane without a row must not look like one that has to be measured again.
  e.loop(e.size(0), e.size(kLanes), 1, [&](const Index &row) {
    magnitudes.set(row, m.constant(1));
    squares.set(row, m.constant(1));
    peaks.set(row, m.toBits(m.constant(1)));
  });
}

Value RowRounder::spill(Value lanes) {
  Value memory = e.allocate(e.getF32Type(), kLanes);
  e.store(lanes, memory);
  return memory;
}

Value RowRounder::pick(Value spilled, const Index &row) {
  return e.load(e.getF32Type(), e.advance(spilled, e.getF32Type(), row));
}

RowNorms<Value> RowRounder::measure(const Index &rows, Load load, std::optional<Value> prescales) {
  // Floats without a sign compare as their bits do, and a NaN then counts as the largest.
  auto higher = [&](Value a, Value b) { return e.make<arith::MaxSIOp>(a, b); };
  auto add = [&](Value a, Value b) { return m.add(a, b); };
  // Each sum waits for its own last step, so several rows are measured side by side. Where too few
  // are left, the last one is repeated.
  int64_t abreast = prescales ? 1 : llvm::divideCeilSigned(e.getWidest(), kLanes);
  Value spilled = prescales ? spill(*prescales) : Value();
  e.loop(e.size(0), rows, abreast, [&](const Index &first) {
    SmallVector<Index> some;
    Values initial;
    for (int64_t row : llvm::seq(abreast)) {
      some.push_back((first + row).min(rows + -1));
      initial.append({m.constant(0), m.constant(0), m.toBits(m.constant(0))});
    }
    Value prescale = spilled ? e.splat(pick(spilled, first)) : Value();
    Values norms = e.forEachVector(
        {e.size(0), e.size(length), length}, initial,
        [&](const Index &at, Value mask, ValueRange old) {
          Values next;
          for (const Index &row : some) {
            Value x = prescale ? m.mul(load(row, at, mask), prescale) : load(row, at, mask);
            ValueRange own = old.slice(next.size(), 3);
            next.append({limits.l1 ? add(own[0], m.abs(x)) : own[0],
                         limits.l2 ? m.fma(x, x, own[1]) : own[1],
                         limits.peak ? higher(own[2], m.toBits(m.abs(x))) : own[2]});
          }
          return next;
        });
    for (auto [index, row] : llvm::enumerate(some))
      for (auto [kind, limit, totals] :
           llvm::enumerate(std::array{limits.l1, limits.l2, limits.peak},
                           std::array{&magnitudes, &squares, &peaks}))
        if (limit != 0)
          totals->set(row, norms[3 * index + kind]);
  });
  Type floats = e.getVectorType(e.getF32Type());
  return {limits.l1 ? magnitudes.reduce(add) : Value(),
          limits.l2 ? e.make<math::SqrtOp>(squares.reduce(add)) : Value(),
          limits.peak ? e.make<arith::BitcastOp>(floats, peaks.reduce(higher)) : Value()};
}

VectorArithmetic::Pair RowRounder::chooseScales(const Index &rows, Load load,
                                                std::optional<RowNorms<Value>> norms) {
  return chooseRowScale(m, limits, [&](std::optional<Value> prescales) {
    return norms && !prescales ? *norms : measure(rows, load, prescales);
  });
}

void RowRounder::applyFactors(const Index &rows, Value factors, Load load, Store store) {
  e.loop(e.size(0), rows, 1, [&](const Index &row) {
    Value factor = pick(factors, row);
    Emitter::Span span = {e.size(0), e.size(length), length, e.getWidest()};
    if (!limits.carriesErrors()) {
      return e.forEachVector(span, [&](const Index &at, Value mask) {
        Value shifted = m.fma(load(row, at, mask), e.splat(factor), m.constant(kRoundingShift));
        store(row, at, mask, takeCodes(e, shifted));
      });
    }
    // The errors form a queue. A vector takes those at its front, and adds its own at the end.
    Values noErrors(kErrorDistance / kLanes, m.constant(0));
    e.forEachVector(span, noErrors, [&](const Index &at, Value mask, ValueRange queue) {
      Values errors = queue;
      size_t parts = e.getLanes() / kLanes;
      Value wanted = m.fma(load(row, at, mask), e.splat(factor),
                           joinLanes(e, ArrayRef(errors).take_front(parts)));
      Value shifted = m.add(wanted, m.constant(kRoundingShift));
      store(row, at, mask, takeCodes(e, shifted));
      Value lost = m.sub(wanted, m.sub(shifted, m.constant(kRoundingShift)));
      for (int64_t first = 0; first < e.getLanes(); first += kLanes)
        errors.push_back(takeLanes(e, lost, first, kLanes));
      return Values(ArrayRef(errors).drop_front(parts));
    });
  });
}

Value RowRounder::round(const Index &rows, Load load, Store store) {
  auto [scales, factors] = chooseScales(rows, load);
  applyFactors(rows, spill(factors), load, store);
  return scales;
}

/// Copies the segments of some rows into scratch memory, where each row is contiguous.
static void joinSegments(NestEmitter &e, plan::RoundRowsOp op, ArrayRef<Index> first,
                         const Index &rows, const Dim &rowStride) {
  Access input = Access::of(op.getInput());
  RowLayout layout = {input.strides.end()[-2], op.getSegments().toDims(), op.getStrides().toDims()};
  Dim segments = product(layout.segmentShape), length = Dim::floorDiv(e.shape.back(), segments);
  Type f32 = e.getF32Type();
  e.loop(e.size(0), rows, 1, [&](const Index &row) {
    SmallVector<Index> point(first);
    point.back() = first.back() + row;
    point.push_back(e.size(0));
    e.loop(e.size(0), e.size(segments), 1, [&](const Index &segment) {
      Index start = layout.getSegmentOffset(e, segment);
      Value to = e.advance(e.getScratch(), f32, row * rowStride + segment * length);
      // A tail is stored as a whole vector, whose zeros the next segment overwrites.
      e.forEachVector({e.size(0), e.size(length), length, e.getWidest()},
                      [&](const Index &at, Value mask) {
                        point.back() = start + at;
                        e.store(e.read(input, {point, first.size(), mask}), e.advance(to, f32, at));
                      });
    });
  });
}

/// A task is one row.
void codegen::emitAnchor(NestEmitter &e, plan::RoundRowsOp op) {
  Access input = Access::of(op.getInput()), codes = Access::of(op.getCodes());
  Dim length = e.shape.back(), joinedStride = (Dim::ceilDiv(length, kLanes) + 1) * kLanes;
  bool hasSegments = !op.getSegments().getElements().empty();
  if (hasSegments)
    e.reserveScratch(joinedStride * kLanes * sizeof(float));
  size_t last = e.shape.size() - 1;
  RowRounder rounder(e, {op.getMaxL1(), op.getMaxL2(), op.getMaxPeak()}, length);
  e.forEachRun(
      ArrayRef(e.shape).drop_back(), kLanes, [&](ArrayRef<Index> first, const Index &rows) {
        auto getPoints = [&](const Index &row, const Index &at, size_t laneAxis, Value mask) {
          Points points = {SmallVector<Index>(first), laneAxis, mask};
          points.first.back() = first.back() + row;
          points.first.push_back(at);
          return points;
        };
        if (hasSegments)
          joinSegments(e, op, first, rows, joinedStride);
        Value scales = rounder.round(
            rows,
            [&](const Index &row, const Index &at, Value mask) {
              if (!hasSegments)
                return e.read(input, getPoints(row, at, last, mask));
              Value x = e.load(e.getVectorType(input.element),
                               e.advance(e.getScratch(), input.element, row * joinedStride + at));
              return mask ? e.select(mask, x, e.constant(x.getType(), 0)) : x;
            },
            [&](const Index &row, const Index &at, Value mask, Value vector) {
              e.write(codes, getPoints(row, at, last, mask), vector);
            });
        auto writeScales = [&](Value mask) {
          e.write(Access::of(op.getScales()), getPoints(e.size(0), e.size(0), last - 1, mask),
                  scales);
        };
        e.when(
            rows.isEqual(kLanes), [&] { writeScales(nullptr); },
            [&] { writeScales(e.firstLanes(rows)); });
      });
}
