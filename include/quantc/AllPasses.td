// Every pass, for the manual.

include "quantc/CodeGen/Emit/Passes.td"
include "quantc/CodeGen/Legalize/Passes.td"
include "quantc/CodeGen/Plan/Passes.td"
include "quantc/Transforms/Passes.td"
