"""Workers get the process's processors, and not only those of the thread that starts them."""

import json
import os
import sys

import pytest

from harness import ROOT, call, quantc
from onnx_text import save

PROCESSORS = sorted(os.sched_getaffinity(0))[:2]
pytestmark = pytest.mark.skipif(len(PROCESSORS) < 2, reason="needs two processors")

# Prints the affinity of each new worker, and that of their creator before and after.
PROGRAM = """
import ctypes, json, os, sys, threading
os.sched_setaffinity(0, {given})
def load():
    import quantc, numpy
    {in_creator}
    threads, before = set(os.listdir("/proc/self/task")), sorted(os.sched_getaffinity(0))
    model = quantc.load(sys.argv[1], threads={threads})
    new = set(os.listdir("/proc/self/task")) - threads
    workers = [sorted(os.sched_getaffinity(int(each))) for each in new]
    print(json.dumps([workers, before, sorted(os.sched_getaffinity(0))]))
{start}
"""
WITH_OPENMP = "ctypes.CDLL('libgomp.so.1'); load()"
PIN = f"os.sched_setaffinity(0, {PROCESSORS[:1]})"


@pytest.fixture(scope="module")
def find_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("affinity")
    model = save(folder, "(float[n] x) => (float[n] y) { y = Mul(x,x) }")
    quantc("compile", model, "-o", folder / "model.so")

    def find(start, given=PROCESSORS, in_creator="", threads=2, **variables):
        program = PROGRAM.format(start=start, given=given, in_creator=in_creator, threads=threads)
        environment = os.environ | variables | {"PYTHONPATH": str(ROOT / "tools/python")}
        done = call(sys.executable, "-c", program, folder / "model.so", env=environment)
        workers, before, after = json.loads(done.stdout)
        assert before == after == PROCESSORS[:1]
        return workers

    return find


@pytest.mark.parametrize(
    "variables",
    [
        {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads"},
        {"GOMP_CPU_AFFINITY": " ".join(map(str, PROCESSORS))},
    ],
)
def test_openmp_has_bound_the_main_thread(find_workers, variables):
    assert find_workers(WITH_OPENMP, **variables) == [PROCESSORS]


def test_a_pinned_thread_loads_the_model(find_workers):
    assert find_workers("threading.Thread(target=load).start()", in_creator=PIN) == [PROCESSORS]


def test_a_narrowed_process_stays_narrow(find_workers):
    first = PROCESSORS[:1]
    assert find_workers(WITH_OPENMP, given=first, OMP_PROC_BIND="true") == [first]
    # NumPy's threads keep the wider affinity.
    assert find_workers("load()", in_creator=PIN, threads=0, OMP_NUM_THREADS="2") == []
