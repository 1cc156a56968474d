"""The errors and warnings of compiling."""


class CompileError(RuntimeError):
    """The message is the compiler's, or says why the model could not be given to it."""


class ArgumentError(CompileError):
    """The fault is in the caller's arguments or flags, so no other engine takes over."""


class CacheError(CompileError):
    """The compiler cannot use its cache. Compiling without it may succeed."""


class CompileWarning(UserWarning):
    """The message is the compiler's."""
