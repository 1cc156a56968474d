// RUN: quant-opt %s --plan-simplify-nests | FileCheck %s

plan.variant {
  %x = plan.input 0
  %y = plan.output 0
  // CHECK:      plan.nest <32 * n> {
  // CHECK-NEXT:   strides <1>
  plan.nest <n, 1, 32> {
    %from = plan.view %x offset <0> strides <32, 0, 1> : <input> -> <f32>
    %to = plan.view %y offset <0> strides <32, 32, 1> : <output> -> <f32>
    %0 = plan.load %from : <f32>
    plan.store %0, %to : <f32>
  }
  // Three lanes of sixteen would be busy, so the long axis goes last.
  // CHECK:      plan.nest <3, 100> {
  // CHECK-NEXT:   strides <2, 8>
  plan.nest <100, 3> {
    %from = plan.view %x offset <0> strides <8, 2> : <input> -> <f32>
    %to = plan.view %y offset <0> strides <4, 1> : <output> -> <f32>
    %0 = plan.load %from : <f32>
    plan.store %0, %to : <f32>
  }
  // Short rows that are stored together stay, since the kernel interleaves them.
  // CHECK:      plan.nest <100, 3> {
  plan.nest <100, 3> {
    %from = plan.view %x offset <0> strides <1, 100> : <input> -> <f32>
    %to = plan.view %y offset <0> strides <3, 1> : <output> -> <f32>
    %0 = plan.load %from : <f32>
    plan.store %0, %to : <f32>
  }
  // The axis along which the input is adjacent comes next to the last, for squares to be transposed.
  // CHECK:      plan.nest <5, 32, 64> {
  // CHECK-NEXT:   strides <32, 1, 160>
  plan.nest <32, 5, 64> {
    %from = plan.view %x offset <0> strides <1, 32, 160> : <input> -> <f32>
    %to = plan.view %y offset <0> strides <320, 64, 1> : <output> -> <f32>
    %0 = plan.load %from : <f32>
    plan.store %0, %to : <f32>
  }
  // CHECK:      plan.nest <2 * n, 32> {
  plan.nest <n, 2, 32> {
    %from = plan.view %x offset <0> strides <64, 32, 1> : <input> -> <f32>
    %to = plan.view %y offset <0> strides <64, 32, 1> : <output> -> <f32>
    %0 = plan.load %from : <f32>
    %1 = plan.softmax %0
    plan.store %1, %to : <f32>
  }
}
