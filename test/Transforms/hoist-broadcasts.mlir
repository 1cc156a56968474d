// RUN: quant-opt %s --qc-hoist-broadcasts --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=qc.join_sizes --implicit-check-not=qc.require \
// RUN:       --implicit-check-not=qc.broadcast --implicit-check-not=qc.slice

!a = tensor<?x8xf32, #qc.dims<a>>
!b = tensor<?x8xf32, #qc.dims<b>>
!j = tensor<?x8xf32, #qc.dims<j>>

// The join takes the name of the first input's axis.
// CHECK-LABEL: func @pointwise(
// CHECK-SAME:    %[[SCORES:[^:]+]]: tensor<?x8xf32, #qc.dims<a>> {qc.given_sizes = #qc.dims<"a#2", 8>}
// CHECK-SAME:    %[[MASK:[^:]+]]: tensor<?x8xf32, #qc.dims<a>> {qc.given_sizes = #qc.dims<b, 8>}
// CHECK-SAME:    -> tensor<?x8xf32, #qc.dims<a>>
// CHECK:         %[[EXP:.+]] = qc.exp %[[MASK]] : tensor<?x8xf32, #qc.dims<a>>
// CHECK:         qc.add %[[SCORES]], %[[EXP]]
func.func @pointwise(%scores: !a, %mask: !b) -> !j {
  qc.join_sizes "j" = <a, b>
  qc.require_broadcast <a> to <j>
  qc.require_broadcast <b> to <j>
  %exp = qc.exp %mask : !b
  %left = qc.broadcast %scores : !a -> !j
  %right = qc.broadcast %exp : !b -> !j
  %sum = qc.add %left, %right : !j, !j -> !j
  return %sum : !j
}

// A running sum of repeated rows is not the repeated running sum.
// CHECK-LABEL: func @mixed_axis_stays_narrow(
// CHECK-SAME:    %[[SCORES:[^:]+]]: {{.+}}, %[[MASK:[^:]+]]:
// CHECK:         %[[GIVEN:.+]] = qc.slice %[[MASK]] {{.+}} -> tensor<?x8xf32, #qc.dims<b>>
// CHECK:         %[[SUMS:.+]] = qc.running_sum %[[GIVEN]]
// CHECK:         %[[WIDE:.+]] = qc.broadcast %[[SUMS]] {{.+}} -> tensor<?x8xf32, #qc.dims<a>>
// CHECK:         qc.add %[[SCORES]], %[[WIDE]]
func.func @mixed_axis_stays_narrow(%scores: !a, %mask: !b) -> !j {
  qc.join_sizes "j" = <a, b>
  qc.require_broadcast <a> to <j>
  qc.require_broadcast <b> to <j>
  %sums = qc.running_sum %mask axis 0 : !b
  %left = qc.broadcast %scores : !a -> !j
  %right = qc.broadcast %sums : !b -> !j
  %sum = qc.add %left, %right : !j, !j -> !j
  return %sum : !j
}

// CHECK-LABEL: func @other_axis_is_mixed(
// CHECK:         qc.running_sum %{{.+}} axis 1 : tensor<?x8xf32, #qc.dims<a>>
func.func @other_axis_is_mixed(%scores: !a, %mask: !b) -> !a {
  qc.require_broadcast <b> to <a>
  %sums = qc.running_sum %mask axis 1 : !b
  %right = qc.broadcast %sums : !b -> !a
  %sum = qc.add %scores, %right : !a, !a -> !a
  return %sum : !a
}

// CHECK-LABEL: func @output_keeps_its_size(
// CHECK-SAME:    %{{[^:]+}}: {{.+}}, %[[MASK:[^:]+]]:
// CHECK:         %[[GIVEN:.+]] = qc.slice %[[MASK]] {{.+}} -> tensor<?x8xf32, #qc.dims<b>>
// CHECK:         return %[[MASK]], %[[GIVEN]]
func.func @output_keeps_its_size(%scores: !a, %mask: !b) -> (!a, !b) {
  qc.require_broadcast <b> to <a>
  %wide = qc.broadcast %mask : !b -> !a
  return %wide, %mask : !a, !b
}

// Sizes of one name are meant to be equal, so they are not worth a slice and a broadcast.
!a2 = tensor<?x8xf32, #qc.dims<"a#2">>
// CHECK-LABEL: func @costly_broadcast_becomes_equality(
// CHECK-SAME:    %{{[^:]+}}: tensor<?x8xf32, #qc.dims<a>>, %{{[^:]+}}: tensor<?x8xf32, #qc.dims<a>>)
func.func @costly_broadcast_becomes_equality(%scores: !a, %mask: !a2) -> !a {
  qc.require_broadcast <"a#2"> to <a>
  %sums = qc.running_sum %mask axis 0 : !a2
  %right = qc.broadcast %sums : !a2 -> !a
  %sum = qc.add %scores, %right : !a, !a -> !a
  return %sum : !a
}

// CHECK-LABEL: func @member_is_a_number(
// CHECK-SAME:    %[[MASK:[^:]+]]: tensor<3x8xf32> {qc.given_sizes = #qc.dims<b, 8>}
// CHECK:         return %[[MASK]]
func.func @member_is_a_number(%mask: !b) -> !j {
  qc.join_sizes "j" = <3, b>
  qc.require_broadcast <3> to <j>
  qc.require_broadcast <b> to <j>
  %wide = qc.broadcast %mask : !b -> !j
  return %wide : !j
}

// A size that broadcasts to two others has no one wide size.
// CHECK-LABEL: func @negative_two_targets(
// CHECK-NOT:     qc.given_sizes
// CHECK-COUNT-4: qc.require {{.+}} "size b must be 1, or equal the size that it broadcasts to"
// CHECK-COUNT-2: qc.broadcast
func.func @negative_two_targets(%scores: !a, %mask: !b) -> (!a, tensor<5x8xf32>) {
  qc.require_broadcast <b> to <a>
  qc.require_broadcast <b> to <5>
  %first = qc.broadcast %mask : !b -> !a
  %second = qc.broadcast %mask : !b -> tensor<5x8xf32>
  return %first, %second : !a, tensor<5x8xf32>
}

// A stored model has been through the pass, and its broadcasts are those that had to stay.
// CHECK-LABEL: func @negative_no_constraints(
// CHECK-NOT:     qc.given_sizes
// CHECK:         qc.broadcast
func.func @negative_no_constraints(%scores: !a, %mask: !b) -> !a {
  %wide = qc.broadcast %mask : !b -> !a
  return %wide : !a
}

// -----

func.func @contradiction() {
  qc.require_broadcast <3> to <5>
  return
}
// expected-error@unknown {{sizes 3 and 5 must be equal}}

// -----

func.func @hoisted_in_part(
    // expected-error@+1 {{cannot have both qc.given_sizes and broadcasts to hoist}}
    %x: tensor<4xf32> {qc.given_sizes = #qc.dims<a>}) {
  qc.require_broadcast <a> to <4>
  return
}
