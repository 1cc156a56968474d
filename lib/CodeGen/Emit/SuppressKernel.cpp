// Non-maximum suppression. The lanes hold candidates, and each kept box strikes out those that it
// overlaps.

#include "Kernels.h"
#include "Pointwise.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using Values = Emitter::Values;

static constexpr int64_t kEdges = 4;

namespace {

/// One vector of candidates. The boxes that were kept before lie in the scratch memory.
class Candidates {
public:
  Candidates(NestEmitter &e, plan::SuppressOp op, const Points &points)
      : e(e), maxOverlap(e.evaluate(op.getMaxOverlap(), points)),
        edges(llvm::map_to_vector(op.getOperands().take_front(kEdges),
                                  [&](Value edge) { return e.evaluate(edge, points); })) {}

  /// Clears in the mask `alive` the lanes that the first `count` kept boxes overlap.
  Value strikeByEarlier(Value alive, const Index &count) {
    auto strikeByOne = [&](const Index &box, ValueRange old) {
      Value left = without(old[0], findOverlapped(box));
      return std::pair(Index(e, e.select(hasAny(left), box + 1, count)), Values{left});
    };
    return e.loopWithVaryingStep(e.size(0), count, alive, strikeByOne).front();
  }

  /// Goes through the lanes in order, and keeps each box that no kept one has suppressed. Returns
  /// the mask of those, and the new count of kept boxes.
  Values keepInTurn(Value alive, const Index &count, const Index &limit) {
    Index turns(e, e.select(hasAny(alive), e.size(kLanes), e.size(0)));
    Value lanes = e.laneNumbers(e.getI64Type());
    return e.loop(e.size(0), turns, 1, {alive, count}, [&](const Index &lane, ValueRange old) {
      Index box(e, old[1]);
      // If the candidate is not kept, the next one takes its place.
      for (auto [index, edge] : llvm::enumerate(edges))
        e.store(e.make<LLVM::ExtractElementOp>(edge, lane), getEdge(box, index));
      Value isOwn = e.make<arith::CmpIOp>(arith::CmpIPredicate::eq, lanes, e.splat(lane));
      Value isLater = e.make<arith::CmpIOp>(arith::CmpIPredicate::sgt, lanes, e.splat(lane));
      Value isKept = both(hasAny(both(old[0], isOwn)), box.isLess(limit));
      Value struck = e.select(isKept, both(findOverlapped(box), isLater), isOwn);
      return Values{without(old[0], struck), e.select(isKept, box + 1, box)};
    });
  }

private:
  Value getEdge(const Index &box, size_t edge) {
    return e.advance(e.getScratch(), e.getF32Type(), box * kEdges + static_cast<int64_t>(edge));
  }

  Value findOverlapped(const Index &box) {
    auto load = [&](size_t edge) { return e.splat(e.load(e.getF32Type(), getEdge(box, edge))); };
    Value overlap = Functions(VectorArithmetic{e})
                        .overlap({edges[0], edges[1], edges[2], edges[3]},
                                 {load(0), load(1), load(2), load(3)});
    return e.make<arith::CmpFOp>(arith::CmpFPredicate::OGT, overlap, maxOverlap);
  }

  Value hasAny(Value lanes) {
    return e.make<vector::ReductionOp>(vector::CombiningKind::OR, lanes);
  }
  Value both(Value a, Value b) { return e.make<arith::AndIOp>(a, b); }
  Value without(Value a, Value b) { return e.make<arith::XOrIOp>(a, both(a, b)); }

  NestEmitter &e;
  Value maxOverlap;
  Values edges;
};

} // namespace

/// One task does it all, since each box depends on those before.
void codegen::emitAnchor(NestEmitter &e, plan::SuppressOp op) {
  const Dim &length = e.shape.front();
  e.reserveScratch((length + 1) * (kEdges * sizeof(float)));
  Index limit = e.size(op.getLimit().getValue());
  e.forEachTask(Dim(1), [&](ArrayRef<Index>) {
    auto suppressVector = [&](const Index &at, Value mask, ValueRange before) {
      Points points = {{at}, 0, mask};
      Candidates candidates(e, op, points);
      Index count(e, before.front());
      Value alive =
          e.firstLanes({e, e.select(count.isLess(limit), e.size(length) - at, e.size(0))});
      Values kept = candidates.keepInTurn(candidates.strikeByEarlier(alive, count), count, limit);
      e.finishPoints(points, kept.front());
      return Values{kept.back()};
    };
    e.forEachVector({e.size(0), e.size(length), length}, Value(e.size(0)), suppressVector);
  });
}
