# Leaves OBJECT, the runtime, with one global symbol, whose name holds a hash of the object. In a
# static link, any other name could clash with the program's, or with another version's.

file(SHA256 ${OBJECT} hash)
string(SUBSTRING ${hash} 0 16 hash)
execute_process(COMMAND_ERROR_IS_FATAL ANY
  COMMAND ${OBJCOPY} --keep-global-symbol=qc_runtime_v1
    --redefine-sym=qc_runtime_v1=qc_runtime_${hash} ${OBJECT})
