// Files that the compiler carries, so that it needs none beside it.

#define EMBED(name, path) \
  .globl name, name##Size; .balign 8; name: .incbin path; 1: .balign 8; name##Size: .quad 1b - name

.section .rodata
EMBED(quantcRuntimeX86, "runtime-x86_64.o")
EMBED(quantcRuntimeAArch64, "runtime-aarch64.o")
EMBED(quantcRuntimeHeader, "model_header.h")

.section .note.GNU-stack, "", %progbits
