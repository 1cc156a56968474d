// RUN: quant-opt %s --qc-cut-prompts --split-input-file | FileCheck %s

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>
!old = !qc.cache<!past, axis 0, capacity 100>
!longer = !qc.cache<!all, axis 0, capacity 100>

// Each token is scaled by a factor that changes once the sequence is longer than 64.
// CHECK-LABEL: func @switch(
// CHECK-SAME:    qc.causal, {{.*}} qc.pieces = array<i64: 8, 8>, qc.switches = array<i64: 64>
func.func @switch(%tokens: !new, %earlier: !past) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %total = qc.sizes <past + new> : tensor<i64>
  %limit = qc.constant dense<64> : tensor<i64>
  %long = qc.compare lt %limit, %total : tensor<i64>, tensor<i64> -> tensor<i1>
  %factor = qc.cast %long : tensor<i1> -> tensor<i64>
  %scaled = qc.mul %tokens, %factor : !new, tensor<i64> -> !new
  %cache = qc.state "past" -> "present" : !old
  %longer = qc.cache_append %cache, %scaled : !old, !new -> !longer
  %next = qc.cache_read %longer : !longer -> !all
  %sum = qc.sum %next axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits : tensor<1xf32>
}

// -----

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>
!old = !qc.cache<!past, axis 0, capacity 100>
!longer = !qc.cache<!all, axis 0, capacity 100>

// CHECK-LABEL: func @negative_follows_the_length(
// CHECK-SAME:    attributes {qc.context = 100 : i64, qc.pieces = array<i64: 100, 100>}
func.func @negative_follows_the_length(%tokens: !new, %earlier: !past) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %total = qc.sizes <past + new> : tensor<i64>
  %scaled = qc.mul %tokens, %total : !new, tensor<i64> -> !new
  %cache = qc.state "past" -> "present" : !old
  %longer = qc.cache_append %cache, %scaled : !old, !new -> !longer
  %next = qc.cache_read %longer : !longer -> !all
  %sum = qc.sum %next axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits : tensor<1xf32>
}

// -----

!new = tensor<?xi64, #qc.dims<new>>
!all = tensor<?xi64, #qc.dims<new + 2>>
!history = !qc.state<tensor<2xi64>>

// The state holds the last two tokens, however they were cut into runs.
// CHECK-LABEL: func @history(
// CHECK-SAME:    qc.causal
func.func @history(%tokens: !new, %earlier: tensor<?xi64, #qc.dims<past>>) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %state = qc.state "past" -> "present" : !history
  %before = qc.state_read %state : !history -> tensor<2xi64>
  %all = qc.concat %before, %tokens axis 0 : tensor<2xi64>, !new -> !all
  %kept = qc.slice %all axis 0 from <new> step 1 : !all -> tensor<2xi64>
  %next = qc.state_update %state, %kept : !history, tensor<2xi64> -> !history
  %shifted = qc.slice %all axis 0 from <0> step 1 : !all -> !new
  %sums = qc.add %shifted, %tokens : !new, !new -> !new
  %last = qc.slice %sums axis 0 from <new - 1> step 1 : !new -> tensor<1xi64>
  %logits = qc.cast %last : tensor<1xi64> -> tensor<1xf32>
  return %logits : tensor<1xf32>
}

// -----

!new = tensor<?xi64, #qc.dims<new>>
!all = tensor<?xi64, #qc.dims<new + 2>>
!history = !qc.state<tensor<2xi64>>

// What the state holds depends on where the run began.
// CHECK-LABEL: func @negative_not_the_last_positions(
// CHECK-SAME:    attributes {qc.context = 100 : i64, qc.pieces = array<i64: 100, 100>}
func.func @negative_not_the_last_positions(%tokens: !new, %earlier: tensor<?xi64, #qc.dims<past>>) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %state = qc.state "past" -> "present" : !history
  %before = qc.state_read %state : !history -> tensor<2xi64>
  %all = qc.concat %before, %tokens axis 0 : tensor<2xi64>, !new -> !all
  %kept = qc.slice %all axis 0 from <1> step 1 : !all -> tensor<2xi64>
  %next = qc.state_update %state, %kept : !history, tensor<2xi64> -> !history
  %shifted = qc.slice %all axis 0 from <0> step 1 : !all -> !new
  %sums = qc.add %shifted, %tokens : !new, !new -> !new
  %last = qc.slice %sums axis 0 from <new - 1> step 1 : !new -> tensor<1xi64>
  %logits = qc.cast %last : tensor<1xi64> -> tensor<1xf32>
  return %logits : tensor<1xf32>
}

// -----

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>
!old = !qc.cache<!past, axis 0, capacity 100>
!longer = !qc.cache<!all, axis 0, capacity 100>
!column = tensor<?x1xi64, #qc.dims<new>>
!pairs = tensor<?x2xi64, #qc.dims<new>>

// A pad has no rule in the proof. Its AxisMap shows that it leaves the tokens alone.
// CHECK-LABEL: func @independent_axis(
// CHECK-SAME:    qc.causal, {{.*}} qc.pieces = array<i64: 8, 8>
func.func @independent_axis(%tokens: !new, %earlier: !past) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %one = qc.constant dense<1> : tensor<i64>
  %column = qc.reshape %tokens : !new -> !column
  %padded = qc.pad %column, %one before <0, 1> : !column, tensor<i64> -> !pairs
  %sums = qc.sum %padded axis 1 : !pairs -> !column
  %values = qc.reshape %sums : !column -> !new
  %cache = qc.state "past" -> "present" : !old
  %longer = qc.cache_append %cache, %values : !old, !new -> !longer
  %next = qc.cache_read %longer : !longer -> !all
  %sum = qc.sum %next axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits : tensor<1xf32>
}

// -----

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>
!old = !qc.cache<!past, axis 0, capacity 100>
!longer = !qc.cache<!all, axis 0, capacity 100>
!flags = tensor<?xi1, #qc.dims<new>>

// CHECK-LABEL: func @negative_op_without_an_axis_map(
// CHECK-SAME:    attributes {qc.context = 100 : i64, qc.pieces = array<i64: 100, 100>}
func.func @negative_op_without_an_axis_map(%tokens: !new, %earlier: !past) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %set = qc.cast %tokens : !new -> !flags
  %values = qc.find %set : !flags -> !new
  %cache = qc.state "past" -> "present" : !old
  %longer = qc.cache_append %cache, %values : !old, !new -> !longer
  %next = qc.cache_read %longer : !longer -> !all
  %sum = qc.sum %next axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits : tensor<1xf32>
}

// -----

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>
!old = !qc.cache<!past, axis 0, capacity 100>
!longer = !qc.cache<!all, axis 0, capacity 100>

// CHECK-LABEL: func @size_chosen_at_a_switch(
// CHECK-SAME:    qc.causal, {{.*}} qc.switches = array<i64: 2>
func.func @size_chosen_at_a_switch(%tokens: !new, %earlier: !past) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %size = qc.sizes <past + new> : tensor<i64>
  %two = qc.constant dense<2> : tensor<i64>
  %long = qc.compare lt %two, %size : tensor<i64>, tensor<i64> -> tensor<i1>
  %list = qc.if %long : tensor<i1> binds ["n"] -> tensor<?xi64, #qc.dims<n>> {
    %short = qc.iota : tensor<2xi64>
    qc.yield %short : tensor<2xi64>
  } else {
    %wide = qc.iota : tensor<3xi64>
    qc.yield %wide : tensor<3xi64>
  }
  %n = qc.sizes <n> : tensor<i64>
  %values = qc.mul %tokens, %n : !new, tensor<i64> -> !new
  %cache = qc.state "past" -> "present" : !old
  %longer = qc.cache_append %cache, %values : !old, !new -> !longer
  %next = qc.cache_read %longer : !longer -> !all
  %sum = qc.sum %next axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits : tensor<1xf32>
}

// -----

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>
!old = !qc.cache<!past, axis 0, capacity 100>
!longer = !qc.cache<!all, axis 0, capacity 100>

// The size that the branch binds depends on how many tokens share the run.
// CHECK-LABEL: func @negative_size_chosen_by_the_run(
// CHECK-SAME:    attributes {qc.context = 100 : i64, qc.pieces = array<i64: 100, 100>}
func.func @negative_size_chosen_by_the_run(%tokens: !new, %earlier: !past) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %size = qc.sizes <new> : tensor<i64>
  %two = qc.constant dense<2> : tensor<i64>
  %long = qc.compare lt %two, %size : tensor<i64>, tensor<i64> -> tensor<i1>
  %list = qc.if %long : tensor<i1> binds ["n"] -> tensor<?xi64, #qc.dims<n>> {
    %short = qc.iota : tensor<2xi64>
    qc.yield %short : tensor<2xi64>
  } else {
    %wide = qc.iota : tensor<3xi64>
    qc.yield %wide : tensor<3xi64>
  }
  %n = qc.sizes <n> : tensor<i64>
  %values = qc.mul %tokens, %n : !new, tensor<i64> -> !new
  %cache = qc.state "past" -> "present" : !old
  %longer = qc.cache_append %cache, %values : !old, !new -> !longer
  %next = qc.cache_read %longer : !longer -> !all
  %sum = qc.sum %next axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits : tensor<1xf32>
}

// -----

!new = tensor<?xi64, #qc.dims<new>>
!past = tensor<?xi64, #qc.dims<past>>
!all = tensor<?xi64, #qc.dims<past + new>>
!old = !qc.cache<!past, axis 0, capacity 100>
!longer = !qc.cache<!all, axis 0, capacity 100>

// CHECK-LABEL: func @negative_compares_a_chosen_size(
// CHECK-SAME:    attributes {qc.context = 100 : i64, qc.pieces = array<i64: 100, 100>}
func.func @negative_compares_a_chosen_size(%tokens: !new, %earlier: !past) -> tensor<1xf32>
    attributes {qc.context = 100, qc.pieces = array<i64: 8, 8>} {
  %size = qc.sizes <new> : tensor<i64>
  %two = qc.constant dense<2> : tensor<i64>
  %long = qc.compare lt %two, %size : tensor<i64>, tensor<i64> -> tensor<i1>
  %list = qc.if %long : tensor<i1> binds ["n"] -> tensor<?xi64, #qc.dims<n>> {
    %short = qc.iota : tensor<2xi64>
    qc.yield %short : tensor<2xi64>
  } else {
    %wide = qc.iota : tensor<3xi64>
    qc.yield %wide : tensor<3xi64>
  }
  %n = qc.sizes <n> : tensor<i64>
  %wider = qc.compare lt %two, %n : tensor<i64>, tensor<i64> -> tensor<i1>
  %values = qc.select %wider, %tokens, %two : tensor<i1>, !new, tensor<i64> -> !new
  %cache = qc.state "past" -> "present" : !old
  %longer = qc.cache_append %cache, %values : !old, !new -> !longer
  %next = qc.cache_read %longer : !longer -> !all
  %sum = qc.sum %next axis 0 : !all -> tensor<1xi64>
  %logits = qc.cast %sum : tensor<1xi64> -> tensor<1xf32>
  return %logits : tensor<1xf32>
}
