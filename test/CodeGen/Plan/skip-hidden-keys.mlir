// RUN: quant-opt %s --split-input-file --qc-fuse-kernels --qc-build-plan --plan-schedule-products --plan-pack-products \
// RUN:     --plan-chain-nests --plan-skip-hidden-keys | FileCheck %s

!rows = tensor<?x8xf32, #qc.dims<n>>
!columns = tensor<8x?xf32, #qc.dims<n>>
!scores = tensor<?x?xf32, #qc.dims<n, n>>

// CHECK-LABEL: "masked"
// CHECK:         plan.nest <n, n>
// CHECK:           %[[SUM:.+]] = plan.any_sum
// CHECK:           %[[SCORE:.+]] = qc.add %[[SUM]]
// CHECK:           plan.find_keys %[[SCORE]] {{.*}} alignment 16
// CHECK:         plan.nest <n, "#keys">
// CHECK:           plan.view {{.*}} offset <8 * "#first_key">
// CHECK:           plan.view {{.*}} offset <"#first_key"> strides <n, 1>
// CHECK:         plan.nest <n, "#keys">
// CHECK:           plan.softmax
// CHECK:         plan.nest <n, 8>
// CHECK:           plan.view {{.*}} offset <16 * "#first_key">
// CHECK:           %[[MIXED:.+]] = plan.tiled_product {{.*}} length <"#keys"> {{.*}} depth_capacity <n>
// CHECK:           %[[CHECKED:.+]] = plan.check_zero %[[MIXED]]
// CHECK:           plan.store %[[CHECKED]]
func.func @main(%q: !rows {qc.name = "masked"}, %k: !columns, %v: !rows, %mask: !scores) -> !rows
    attributes {qc.target = "x86-avx2"} {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.add %0, %mask : !scores, !scores -> !scores
  %2 = qc.softmax %1 : !scores
  %3 = qc.batch_matmul %2, %v : !scores, !rows -> !rows
  return %3 : !rows
}

// -----

!rows = tensor<?x8xf32, #qc.dims<n>>
!columns = tensor<8x?xf32, #qc.dims<n>>
!scores = tensor<?x?xf32, #qc.dims<n, n>>

// CHECK-LABEL: "negative_not_monotonic"
// CHECK-NOT:     plan.find_keys
func.func @main(%q: !rows {qc.name = "negative_not_monotonic"}, %k: !columns, %v: !rows,
                %mask: !scores) -> !rows attributes {qc.target = "x86-avx2"} {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.abs %0 : !scores
  %2 = qc.sub %mask, %1 : !scores, !scores -> !scores
  %3 = qc.softmax %2 : !scores
  %4 = qc.batch_matmul %3, %v : !scores, !rows -> !rows
  return %4 : !rows
}

// -----

!rows = tensor<?x8xf32, #qc.dims<n>>
!columns = tensor<8x?xf32, #qc.dims<n>>
!scores = tensor<?x?xf32, #qc.dims<n, n>>

// CHECK-LABEL: "negative_weighs_hidden_keys"
// CHECK-NOT:     plan.find_keys
func.func @main(%q: !rows {qc.name = "negative_weighs_hidden_keys"}, %k: !columns, %v: !rows,
                %mask: !scores) -> !rows attributes {qc.target = "x86-avx2"} {
  %0 = qc.batch_matmul %q, %k : !rows, !columns -> !scores
  %1 = qc.add %0, %mask : !scores, !scores -> !scores
  %2 = qc.softmax %1 : !scores
  %3 = qc.exp %2 : !scores
  %4 = qc.batch_matmul %3, %v : !scores, !rows -> !rows
  return %4 : !rows
}
