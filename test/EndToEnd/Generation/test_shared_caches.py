"""Copies of a state share memory, windows give it back, and neither changes a bit."""

import contextlib
import functools
import mmap
import os
import random
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import decoders
import masked_decoders
import quantc as package
from harness import assert_same_bits, quantc

VOCABULARY, WIDTH, WINDOW, CONTEXT = 20, 256, 40, 3000
# Keys and values in float32, for each of two layers.
TOKEN_BYTES = 2 * 2 * 4 * WIDTH
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=CONTEXT).tolist()
PLAIN = "x = Identity(e)"
# The windows of both layers, further inputs and outputs, and the nodes before the layers.
MODELS = {
    "full": ((-1, -1), "", "", PLAIN),
    "windows": ((WINDOW, 2 * WINDOW), "", "", PLAIN),
    "hybrid": (
        (WINDOW, -1),
        f", float[b,{WIDTH},2] past_conv",
        ", present_conv",
        """channels = Transpose<perm=[0,2,1]>(e) mixed, present_conv =
        com.microsoft.CausalConvWithState(channels, taps, bias, past_conv)
        x = Transpose<perm=[0,2,1]>(mixed)""",
    ),
    "not causal": ((WINDOW, -1), "", "", "mean = ReduceMean(e, ones) x = Sub(e, mean)"),
}


def write_decoder(folder, windows, inputs, outputs, nodes):
    value = "x"
    for i, window in enumerate(windows):
        inputs += f", float[b,4,p,64] past_key{i}, float[b,4,p,64] past_value{i}"
        outputs += f", present_key{i}, present_value{i}"
        nodes += f""" y{i}, present_key{i}, present_value{i} = com.microsoft.GroupQueryAttention
            <num_heads=4, kv_num_heads=4, local_window_size={window}, scale=0.02>
            ({value}, x, {value}, past_key{i}, past_value{i}, last, total)"""
        value = f"y{i}"
    graph = f"""(int64[b,n] input_ids, int32[b,t] attention_mask {inputs}) => (logits {outputs})
        <int32 one = {{1}}, int64[1] ones = {{1}}> {{ e = Gather(table, input_ids)
        shape = Shape<start=1>(attention_mask) total = Cast<to=6>(shape) last = Sub(total, one)
        {nodes} logits = MatMul({value}, head) }}"""
    shapes = {"table": (VOCABULARY, WIDTH), "head": (WIDTH, VOCABULARY)}
    shapes |= {"taps": (WIDTH, 1, 3), "bias": (WIDTH,)}
    rng = np.random.default_rng(1)
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return decoders.save(folder, "model.onnx", graph, **arrays)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @functools.cache
    def load(name):
        folder = tmp_path_factory.mktemp("decoder")
        if name == "translator":
            source = [decoders.write_translator(folder, is_merged=False)]
        else:
            source = [write_decoder(folder, *MODELS[name]), "--context", CONTEXT]
        quantc("compile", *source, "--generate", "--target", "native", "-o", folder / "model.so")
        return package.Generator(folder / "model.so", threads=1)

    return load


def run(generator, *pieces, inputs=()):
    state = generator.start(*inputs)
    for piece in pieces:
        state.append(piece)
    return state


def grow(state, tokens):
    copy = state.copy()
    copy.append(tokens)
    return copy


def assert_goes_on_as_alone(generator, state):
    state.append([1])
    assert_same_bits([state.logits], [run(generator, state.tokens).logits])


def list_cache_files():
    files = []
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "quantc-cache" in path.readlink().name:
                files.append(path)
    return files


def measure_memory():
    """The system's own count. Unlike Pss, it includes pages of files that nothing has mapped."""
    private = re.search(r"Anonymous: +(\d+)", Path("/proc/self/smaps_rollup").read_text())
    return 1024 * int(private[1]) + sum(512 * path.stat().st_blocks for path in list_cache_files())


@pytest.fixture
def holds():
    """Checks by both counts that all states hold about so many tokens."""

    def start(generator):
        # The context allocates its scratch memory once.
        run(generator, TOKENS)
        before = measure_memory()

        def check(tokens, states):
            # Each state has a page begun in each of its 40 segments.
            least, most = 0.95 * tokens * TOKEN_BYTES, tokens * TOKEN_BYTES + states * 350_000
            assert least <= generator.state_bytes <= most
            assert least - 500_000 <= measure_memory() - before <= most + 500_000

        return check

    return start


def cut(pieces, length):
    starts = np.cumsum([0, *map(len, pieces)])
    return [x[: length - start] for x, start in zip(pieces, starts, strict=False) if start < length]


@pytest.mark.parametrize("name", [*MODELS, "translator"])
def test_random_changes_keep_the_bits(load, name):
    generator, rng = load(name), random.Random(name)
    longest = min(generator.context_length, 700)
    sources = [([TOKENS[i:]],) if generator.inputs else () for i in (0, 1)]
    # Each state, with its encoder's inputs and the appends that it stands for.
    living = [(generator.start(*inputs), inputs, []) for inputs in sources]
    for _ in range(200):
        at = rng.randrange(len(living))
        state, inputs, pieces = living[at]
        length = len(state.tokens)
        kept = max(0, length - rng.choice([0, 0, 1, 5, 20, 100, 250]))
        action = rng.choice(["append"] * 4 + ["copy", "copy", "rewind", "assign", "assign", "drop"])
        if action == "append" and length < longest:
            count = min(rng.choice([1, 1, 3, 20, longest // 4]), longest - length)
            pieces = [*pieces, [rng.randrange(VOCABULARY) for _ in range(count)]]
            most = generator.state_bytes + state.nbytes_to_reach(length + count)
            state.append(pieces[-1])
            assert generator.state_bytes <= most
            assert state.nbytes <= state.nbytes_for(length + count + 64)
            assert_same_bits([state.logits], [run(generator, *pieces, inputs=inputs).logits])
        elif action == "copy" and len(living) < 8:
            living.append((state.copy(kept), inputs, cut(pieces, kept)))
        elif action == "rewind":
            state.rewind(kept)
            pieces = cut(pieces, kept)
        elif action == "assign":
            other, inputs, pieces = rng.choice(living)
            state.assign(other)
            assert_same_bits([state.logits], [other.logits])
            del other
        assert state.tokens == [token for piece in pieces for token in piece]
        living[at] = state, inputs, pieces
        if action == "drop" and len(living) > 2:
            left = generator.state_bytes - state.nbytes
            del state, living[at]
            assert generator.state_bytes == left
    state = living = None
    assert generator.state_bytes == 0 and not list_cache_files()


def test_copies_hold_a_prompt_once(load, holds):
    generator = load("full")
    check = holds(generator)
    source = run(generator, TOKENS[:2000])
    copies = [grow(source, TOKENS[i : i + 70]) for i in range(16)]
    check(2000 + 16 * 70, states=17)
    del source
    check(2000 + 16 * 70, states=16)
    assert copies[0].nbytes < 150 * TOKEN_BYTES

    # What no copy reads any more goes back to the system.
    for copy in copies:
        copy.rewind(1000)
    check(1000, states=16)
    copies[0].rewind(500)
    copies[0].append(TOKENS[:300])
    check(1300, states=16)
    for copy in copies[:2]:
        assert_goes_on_as_alone(generator, copy)
    for copy in copies:
        copy.reset()
    check(0, states=1)


def test_copies_of_copies_share_each_branch(load, holds):
    generator = load("full")
    check = holds(generator)
    root = run(generator, TOKENS[:1000])
    branches = [grow(root, TOKENS[i : i + 600]) for i in range(3)]
    leaves = [grow(branch, [i]) for branch in branches for i in range(3)]
    check(1000 + 3 * 600, states=13)
    leaves = leaves[-3:]
    del root, branches
    check(1600, states=3)
    assert_goes_on_as_alone(generator, leaves[0])


def test_copies_share_what_the_encoder_gave(load):
    generator = load("translator")
    state = run(generator, [1], inputs=[[TOKENS * 10]])
    alone = generator.state_bytes
    copies = [grow(state, [2]) for _ in range(8)]
    assert generator.state_bytes < 1.5 * alone
    state.append([2])
    assert_same_bits([copies[0].logits], [state.logits])


def test_a_prefix_starts_from_the_nearest_snapshot(load):
    generator = load("hybrid")
    state = run(generator, TOKENS[:50], TOKENS[50:100], TOKENS[100:150])
    assert [state.count_reusable(x) for x in (49, 70, 100, 1000)] == [0, 50, 100, 150]
    copy = state.copy(70)
    assert copy.count_reusable(70) == 50 and not copy.logits.size
    assert_goes_on_as_alone(generator, copy)
    with pytest.raises(package.RunError, match="no 151 tokens"):
        state.copy(151)
    with pytest.raises(package.RunError, match="another model"):
        state.assign(load("full").start())


def test_a_window_keeps_only_what_it_can_need(load, holds):
    generator = load("windows")
    check = holds(generator)
    state = run(generator, TOKENS[:2800], *([x] for x in TOKENS[2800:2900]))
    check(300, states=1)
    assert state.nbytes <= state.nbytes_for(2900) < 800 * TOKEN_BYTES
    assert state.count_reusable(2900 - 128) == 2900 - 128 and state.count_reusable(2000) == 0
    for length in 2900 - 128, 2000:
        assert_goes_on_as_alone(generator, state.copy(length))
        state.rewind(length)
        assert_goes_on_as_alone(generator, state)


@pytest.mark.parametrize("flags", [(), ("--kv-cache", "int8")])
def test_only_a_cache_that_no_reader_needs_whole_is_cut(tmp_path, flags):
    """Both layers multiply by the first one's cache, and only the first has a window."""
    path = masked_decoders.write_decoder(tmp_path, **masked_decoders.CAUSAL["window"])
    model = onnx.load(path)
    next(x for x in model.graph.node if x.output == ["h"]).input[1] = "present_key"
    onnx.save(model, path)
    flags = path, "--generate", "--context", 256, "--target", "x86-avx2", *flags
    ports = re.findall(
        r'state_port "past_key".*', quantc("compile", *flags, "--emit=kernels", "-o", "-").stdout
    )
    # It is stored once as keys, which only the window reads, and once as values.
    assert {"qc.reach = 44" in port for port in ports} == {True, False}
    assert not any("qc.reach" in port for port in ports if "256x16x" in port)


def test_assigning_a_sibling_maps_nothing(load):
    generator = load("hybrid")
    first = run(generator, TOKENS[:500], [1])
    second = grow(first, [2])
    first.append([3])
    before = generator.state_bytes, resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    second.assign(first)
    assert generator.state_bytes == before[0]
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before[1] < 10
    assert_goes_on_as_alone(generator, second)


def test_threads_copy_one_state_at_once(load):
    generator = load("full")
    source, expected = run(generator, TOKENS[:600]), run(generator, TOKENS[:700]).logits
    # Python lets one thread at a time use a state, which C does not ask for.
    source._locks[os.getpid()] = contextlib.nullcontext()
    with ThreadPoolExecutor(4) as pool:
        copies = pool.map(
            lambda at: grow(grow(source, TOKENS[600:at]), TOKENS[at:700]), range(660, 692)
        )
        for copy in copies:
            assert_same_bits([copy.logits], [expected])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("child_writes", [False, True])
def test_a_fork_parts_the_caches(load, child_writes):
    generator = load("full")
    states = [run(generator, TOKENS[:600])]
    states.append(grow(states[0], TOKENS[:200]))
    reading, writing = os.pipe()

    def overwrite():
        for state in states:
            state.rewind(100)
            state.append(TOKENS[5:900])
            state.copy()

    def check():
        states[0].append(TOKENS[9:300])
        for state in states:
            assert_goes_on_as_alone(generator, state.copy())

    if (child := os.fork()) == 0:
        status = 1
        try:
            os.read(reading, 1)
            overwrite() if child_writes else check()
            status = 0
        finally:
            os._exit(status)
    try:
        if not child_writes:
            overwrite()
    finally:
        os.write(writing, b"x")
    assert os.waitpid(child, 0)[1] == 0
    if child_writes:
        check()
    # What was kept for the child goes at the next chance.
    for state in states:
        state.reset()
    assert generator.state_bytes < 10 * TOKEN_BYTES
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize("limit", [resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE])
def test_a_copy_is_plain_where_the_system_is_short(load, limit):
    generator = load("full")
    source, before = run(generator, TOKENS[:600]), resource.getrlimit(limit)
    resource.setrlimit(limit, (4, before[1]))
    try:
        copy = source.copy()
    finally:
        resource.setrlimit(limit, before)
    assert copy.nbytes >= 600 * TOKEN_BYTES
    assert_goes_on_as_alone(generator, copy)


def test_a_branch_is_copied_where_mappings_are_short(load):
    generator = load("full")
    root = run(generator, TOKENS[:1000])
    first, second = grow(root, TOKENS[:300]), grow(root, TOKENS[1:301])
    shared = first.copy()
    with contextlib.ExitStack() as mappings:
        for _ in range(24_000):
            mappings.enter_context(mmap.mmap(-1, 1))
        copy = second.copy()
    assert shared.nbytes < 100 * TOKEN_BYTES < 300 * TOKEN_BYTES <= copy.nbytes < 400 * TOKEN_BYTES
    for state in copy, second:
        assert_goes_on_as_alone(generator, state)
