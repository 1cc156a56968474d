"""The memory of a large request goes back to the system."""

import sys

from harness import call
from servers import get_environment

# The first block would raise glibc's threshold. The last keeps the heap's end from being trimmed.
PROGRAM = """
import re, sys
from quantc.server.allocator import return_large_blocks

def measure():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

if sys.argv[1] == "True":
    return_large_blocks()
len(b"x" * (24 << 20))
before = measure()
blocks = [b"x" * (size << 20) for size in (16, 2)]
del blocks[0]
print(measure() - before)
"""


def test_a_large_block_is_not_kept():
    kept, returned = (
        int(call(sys.executable, "-c", PROGRAM, is_set, env=get_environment()).stdout)
        for is_set in (False, True)
    )
    assert returned < 4 and kept > 12
