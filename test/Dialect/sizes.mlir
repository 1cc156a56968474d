// RUN: quant-opt %s | quant-opt | FileCheck %s
// RUN: quant-opt %s --emit-bytecode | quant-opt | FileCheck %s

// CHECK-LABEL: func @canonical_form(
func.func @canonical_form() {
  // CHECK: qc.sizes <384 * batch * seq, 384 * batch * seq>
  %a = qc.sizes <batch * seq * 12 * 32, 384 * seq * batch> : tensor<2xi64>
  // CHECK: qc.sizes <seq - 1, 512 - seq, 0, -seq>
  %b = qc.sizes <-1 + seq, 512 - seq, seq - seq, -seq> : tensor<4xi64>
  // CHECK: qc.sizes <6 * seq, floordiv(seq + 1, 2) + 1, -4, 0>
  %c = qc.sizes <floordiv(12 * batch * seq, 2 * batch), floordiv(seq + 3, 2), floordiv(-7, 2),
                 floordiv(seq, 0)> : tensor<4xi64>
  // CHECK: qc.sizes <seq, seq + 1, min(512, seq), min(512, seq)>
  %d = qc.sizes <min(seq, seq + 1), max(seq, seq + 1), min(seq, 512), min(512, seq)> : tensor<4xi64>
  // CHECK: qc.sizes <"batch size", "s\C3\A9q", min>
  %e = qc.sizes <"batch size", "séq", min> : tensor<3xi64>
  // CHECK: qc.sizes <16 * batch, floordiv(seq + 3, 6)>
  %f = qc.sizes <floordiv(16 * batch * seq - 16 * batch, seq - 1), floordiv(floordiv(seq, 3) + 1, 2)>
      : tensor<2xi64>
  return
}

// CHECK-LABEL: func @encoding(
// CHECK-SAME:    tensor<?x4x?xf32, #qc.dims<batch, seq + 1>>
func.func @encoding(%x: tensor<?x4x?xf32, #qc.dims<batch, 1 + seq>>) {
  // CHECK: qc.require <512 - seq>, "too long"
  qc.require <512 - seq>, "too long"
  return
}
