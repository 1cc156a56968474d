"""The memory of a large request goes back to the system."""

import sys

import pytest

from harness import call
from servers import get_environment

START = """
import re, sys, time
from quantc.server.allocator import return_free_pages, return_large_blocks

def measure():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
"""
# The first block would raise glibc's threshold. The last keeps the heap's end from being trimmed.
LARGE = """
if sys.argv[1] == "True":
    return_large_blocks()
len(b"x" * (24 << 20))
before = measure()
blocks = [b"x" * (size << 20) for size in (16, 2)]
del blocks[0]
print(measure() - before)
"""
SMALL = """
before = measure()
blocks = [b"x" * size for size in [1 << 14] * 1024]
del blocks[:-1]
if sys.argv[1] == "True":
    return_free_pages(0.01)
    deadline = time.monotonic() + 30
    while measure() - before >= 4 and time.monotonic() < deadline:
        time.sleep(0.01)
print(measure() - before)
"""


@pytest.mark.parametrize("program", [LARGE, SMALL], ids=["large", "small"])
def test_freed_blocks_are_not_kept(program):
    kept, returned = (
        int(call(sys.executable, "-c", START + program, is_set, env=get_environment()).stdout)
        for is_set in (False, True)
    )
    assert returned < 4 and kept > 12
