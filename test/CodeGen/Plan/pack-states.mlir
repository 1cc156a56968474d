// RUN: quant-opt %s --split-input-file --qc-legalize=targets=x86-avx2 --qc-build-plan \
// RUN:   --plan-schedule-products --plan-pack-products --plan-pack-states | FileCheck %s

!past = tensor<?x32xf32, #qc.dims<past>>
!all = tensor<?x32xf32, #qc.dims<past + new>>
!ids = tensor<?xi64, #qc.dims<new>>

// The cache is both keys and values, which are packed differently. So it stays as it is.
// CHECK:       plan.output_port "output_1" growing 0 as tensor<100x32xf32>
// CHECK-NOT:   {{room|after}}
func.func @main(%tokens: !ids, %earlier: tensor<?xi64, #qc.dims<past>>, %cache: !past {qc.state = 1})
    -> (tensor<32xf32>, !all) attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %table = qc.constant dense<1.0> : tensor<32x32xf32>
  %query = qc.constant dense<2.0> : tensor<1x32xf32>
  %new = qc.gather %table, %tokens axis 0 : tensor<32x32xf32>, !ids -> tensor<?x32xf32, #qc.dims<new>>
  %all = qc.concat %cache, %new axis 0 : !past, tensor<?x32xf32, #qc.dims<new>> -> !all
  %keys = qc.transpose %all [1, 0] : !all -> tensor<32x?xf32, #qc.dims<past + new>>
  %scores = qc.batch_matmul %query, %keys
      : tensor<1x32xf32>, tensor<32x?xf32, #qc.dims<past + new>> -> tensor<1x?xf32, #qc.dims<past + new>>
  %seen = qc.batch_matmul %scores, %all : tensor<1x?xf32, #qc.dims<past + new>>, !all -> tensor<1x32xf32>
  %logits = qc.reshape %seen : tensor<1x32xf32> -> tensor<32xf32>
  return %logits, %all : tensor<32xf32>, !all
}

// -----

!past = tensor<?x32xf32, #qc.dims<past>>
!all = tensor<?x32xf32, #qc.dims<past + new>>
!ids = tensor<?xi64, #qc.dims<new>>

// Keys gain columns, and values gain depth. Each pack takes only the new positions.
// CHECK:       plan.output_port "output_1" growing 1 as tensor<1x112x32xf32>
// CHECK:       plan.output_port "output_2" growing 1 as tensor<2x100x16xf32>
// CHECK:       plan.nest <32, new>
// CHECK:         plan.pack {{.*}} after <past>
// CHECK:       plan.nest <new, 32>
// CHECK:         plan.view {{.*}} offset <16 * past>
// CHECK:         plan.pack {{.*}} room 100
// CHECK-NOT:   plan.pack
// CHECK:       plan.tiled_product {{.*}} length <past + new> {{.*}} room 100
func.func @main(%tokens: !ids, %earlier: tensor<?xi64, #qc.dims<past>>, %k: !past {qc.state = 1},
                %v: !past {qc.state = 2})
    -> (tensor<32xf32>, !all, !all) attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %table = qc.constant dense<1.0> : tensor<32x32xf32>
  %query = qc.constant dense<2.0> : tensor<1x32xf32>
  %new = qc.gather %table, %tokens axis 0 : tensor<32x32xf32>, !ids -> tensor<?x32xf32, #qc.dims<new>>
  %all = qc.concat %k, %new axis 0 : !past, tensor<?x32xf32, #qc.dims<new>> -> !all
  %values = qc.concat %v, %new axis 0 : !past, tensor<?x32xf32, #qc.dims<new>> -> !all
  %keys = qc.transpose %all [1, 0] : !all -> tensor<32x?xf32, #qc.dims<past + new>>
  %scores = qc.batch_matmul %query, %keys
      : tensor<1x32xf32>, tensor<32x?xf32, #qc.dims<past + new>> -> tensor<1x?xf32, #qc.dims<past + new>>
  %seen = qc.batch_matmul %scores, %values : tensor<1x?xf32, #qc.dims<past + new>>, !all -> tensor<1x32xf32>
  %logits = qc.reshape %seen : tensor<1x32xf32> -> tensor<32xf32>
  return %logits, %all, %values : tensor<32xf32>, !all, !all
}
