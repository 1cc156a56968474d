// RUN: quant-opt %s --split-input-file --verify-diagnostics

plan.variant {
  plan.line_chain <1> x <8> {
    // expected-error @below {{cannot be part of a line chain}}
    %0 = plan.alloc <64>
  }
}

// -----

plan.variant {
  %x = plan.alloc <512>
  plan.line_chain <1> x <8> {
    // expected-error @below {{expects a stride for the images and one for the lines}}
    %0 = plan.line_of %x strides <64> : <arena>
  }
}

// -----

plan.variant {
  plan.line_chain <1> x <8> {
    %x = plan.line_buffer <64>
    // expected-error @below {{expects a buffer from outside its chain}}
    %0 = plan.line_of %x strides <512, 64> : <arena>
  }
}
