// The builder of the ops of one source node, and an operator syntax for elementwise ops.

#ifndef QUANTC_BUILDER_COMPOSER_H
#define QUANTC_BUILDER_COMPOSER_H

#include "quantc/Builder/ModelBuilder.h"
#include "quantc/Interpreter/Interpreter.h"

namespace mlir::qc {

/// Builds the ops of one source node. After an error, the caller may go on with any value at hand,
/// and `finish` fails. Element types are left to the verifiers of the ops created.
class Composer {
public:
  Composer(ModelBuilder &builder, Location loc);

  Location getLoc() const { return loc; }
  ModelBuilder &getBuilder() { return builder; }
  Type getF32Type() { return builder.getF32Type(); }
  Type getI64Type() { return builder.getI64Type(); }

  /// Only a node's first error is shown.
  InFlightDiagnostic emitError();
  /// For an error that was reported elsewhere.
  void markFailed() { hasFailed = true; }
  /// Reports the message unless the condition holds, and returns the condition.
  bool check(bool condition, const Twine &message);
  bool checkRank(Value value, int64_t least, int64_t most, const Twine &what);
  FailureOr<int64_t> normalizeAxis(int64_t axis, int64_t rank);
  /// The axes made non-negative, and checked to be distinct.
  FailureOr<SmallVector<int64_t>> normalizeAxes(ArrayRef<int64_t> axes, int64_t rank);
  FailureOr<SmallVector<int64_t>> toConstants(ArrayRef<Dim> sizes, const Twine &what);

  template <typename Op, typename... Args>
  Value create(Args &&...args) {
    return Op::create(builder, loc, std::forward<Args>(args)...);
  }
  /// Creates an elementwise op, and requires that its operands broadcast.
  template <typename Op, typename... Args>
  Value combine(Args... args) {
    Value result = create<Op>(args...);
    joinOperands(result.getDefiningOp());
    return result;
  }
  Value scalar(Type element, double value) { return createScalar(builder, loc, element, value); }
  Value scalarLike(Value like, double value) { return scalar(getElementTypeOrSelf(like), value); }
  /// An i64 tensor of rank 1, or of rank 0 for `sizeScalar`.
  Value sizeList(ArrayRef<Dim> sizes);
  Value sizeScalar(const Dim &size);
  Value iota(const Dim &count);
  Value cast(Value value, Type element);
  Value reshape(Value value, ArrayRef<Dim> dims) { return create<ReshapeOp>(value, dims); }

  /// Equal sizes become the same expression when the node is finished.
  void requireEqual(const Dim &lhs, const Dim &rhs);
  /// Requires these sizes of the value, and returns it with exactly these expressions. Unlike
  /// `requireEqual` it acts at once, for a node whose later ops compare the sizes.
  Value conform(Value value, ArrayRef<Dim> dims);
  /// Requires that `from` broadcasts to `to`. If an open size may be 1, the caller must also create
  /// the `qc.broadcast`.
  void requireBroadcast(ArrayRef<Dim> from, ArrayRef<Dim> to);
  /// Requires that two shapes broadcast together, and returns the resulting shape.
  Dims join(ArrayRef<Dim> lhs, ArrayRef<Dim> rhs);
  /// Broadcasts only the open sizes, so that the result can be an operand of an op of shape `dims`.
  Value broadcastOpenSizes(Value value, ArrayRef<Dim> dims);
  void requireAtLeast(const Dim &size, const Dim &bound) {
    requireOfSize(size - bound, size.str() + " must be at least " + bound.str());
  }
  void requireAtMost(const Dim &size, const Dim &bound) {
    requireOfSize(bound - size, size.str() + " must be at most " + bound.str());
  }

  /// Has each run that gets here check that `margin` is not negative.
  void require(const Dim &margin, const std::string &message);
  /// Has each run check the conditions that SizeEvaluator has relied on since the last call.
  void requireMargins();

  /// A late symbol for the value of an integer, which must not be negative.
  Dim bindSize(Value scalar, StringRef label);
  /// Reads a short list of integers as sizes. Those that depend on values become late sizes.
  /// Returns nothing for any other tensor.
  std::optional<Dims> readSizes(Value list);

  /// Unifies sizes and verifies the new ops.
  LogicalResult finish();

protected:
  ModelBuilder &builder;
  bool hasFailed = false;

private:
  void requireOfSize(const Dim &margin, const std::string &message) {
    require(margin, margin.isKnownNegative() ? "size " + message : message);
  }
  void joinOperands(Operation *op);
  SmallVector<Operation *> getNewOps();
  LogicalResult unifyLocally(const Dim &lhs, const Dim &rhs);
  void bindElements(Value list, int depth);

  Location loc;
  Block *block;
  Operation *lastEarlierOp;
  SmallVector<std::pair<Dim, Dim>> equalities;
};

/// Reports each operator with some of the nodes that use it. Fails if there is any.
LogicalResult
reportUnsupported(Location loc,
                  const std::map<std::string, SmallVector<std::string>> &nodesByOperator);

/// A tensor with elementwise operators, so that formulas read as they are published. A number takes
/// the element type of the tensor that it meets.
class Expr {
public:
  Expr(Composer &composer, Value value) : composer(&composer), value(value) {}
  Expr(double number) : number(number) {}
  operator Value() const { return value; }

  Composer &getComposer() const { return *composer; }
  Expr with(Value other) const { return {*composer, other}; }
  Type getElement() const { return getElementTypeOrSelf(value); }
  Expr cast(Type element) const { return with(composer->cast(value, element)); }
  /// A number of this tensor's element type.
  Expr constant(double value) const { return with(composer->scalarLike(*this, value)); }
  template <typename Op>
  Expr apply() const {
    return with(composer->create<Op>(value));
  }

  friend Expr operator-(Expr x) { return x.apply<NegOp>(); }
  friend Expr operator+(Expr a, Expr b) { return combine<AddOp>(a, b); }
  friend Expr operator-(Expr a, Expr b) { return combine<SubOp>(a, b); }
  friend Expr operator*(Expr a, Expr b) { return combine<MulOp>(a, b); }
  friend Expr operator/(Expr a, Expr b) { return combine<DivOp>(a, b); }
  friend Expr operator&(Expr a, Expr b) { return combine<AndOp>(a, b); }
  friend Expr operator|(Expr a, Expr b) { return combine<OrOp>(a, b); }
  friend Expr operator^(Expr a, Expr b) { return combine<XorOp>(a, b); }
  friend Expr operator<(Expr a, Expr b) { return combine<CompareOp>(a, b, Predicate::Less); }
  friend Expr operator<=(Expr a, Expr b) {
    return combine<CompareOp>(a, b, Predicate::LessOrEqual);
  }
  friend Expr operator>(Expr a, Expr b) { return b < a; }
  friend Expr operator>=(Expr a, Expr b) { return b <= a; }
  friend Expr equal(Expr a, Expr b) { return combine<CompareOp>(a, b, Predicate::Equal); }
  friend Expr differ(Expr a, Expr b) { return combine<CompareOp>(a, b, Predicate::NotEqual); }
  friend Expr min(Expr a, Expr b) { return combine<MinOp>(a, b); }
  friend Expr max(Expr a, Expr b) { return combine<MaxOp>(a, b); }
  friend Expr abs(Expr x) { return x.apply<AbsOp>(); }
  friend Expr sqrt(Expr x) { return x.apply<SqrtOp>(); }
  friend Expr floor(Expr x) { return x.apply<FloorOp>(); }
  friend Expr exp(Expr x) { return x.apply<ExpOp>(); }
  friend Expr log(Expr x) { return x.apply<LogOp>(); }
  friend Expr tanh(Expr x) { return x.apply<TanhOp>(); }
  /// Two numbers become f32.
  friend Expr select(Expr condition, Expr a, Expr b) {
    if (!a.composer && !b.composer)
      a = condition.with(condition.composer->scalar(condition.composer->getF32Type(), a.number));
    Value onTrue = a.like(b), onFalse = b.like(a);
    return condition.with(condition.composer->combine<SelectOp>(condition.value, onTrue, onFalse));
  }

private:
  Value like(Expr other) const {
    return composer ? value : other.composer->scalarLike(other.value, number);
  }
  template <typename Op, typename... Attributes>
  static Expr combine(Expr a, Expr b, Attributes... attributes) {
    Composer &composer = *(a.composer ? a.composer : b.composer);
    Value lhs = a.like(b), rhs = b.like(a);
    return {composer, composer.combine<Op>(attributes..., lhs, rhs)};
  }

  Composer *composer = nullptr;
  Value value;
  double number = 0;
};

} // namespace mlir::qc

#endif
