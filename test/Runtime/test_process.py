"""A compiled model in a real process: with signals, fork, a CPU quota, and another libc."""

from pathlib import Path

import numpy as np
import pytest

from harness import ROOT, Program, call, quantc
from onnx_text import save

HERE, RUNTIME = Path(__file__).parent, ROOT / "python-free-runtime"
INCLUDE = f"-I{RUNTIME / 'include'}"
MET = "all expectations met\n"


def compile_square(folder, name, *flags):
    model = save(folder, "(float[n] x) => (float[n] y) { y = Mul(x,x) }")
    quantc("compile", model, *flags, "-o", folder / name)
    return folder / name


@pytest.fixture(scope="module", params=["gcc", "musl-gcc"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    library = compile_square(folder, "square.so")
    done = call(request.param, INCLUDE, HERE / "server.c", library, "-o", folder / "server")
    assert not done.stderr
    return folder / "server"


@pytest.mark.parametrize("check", ["masks", "sigwait", "fork"])
def test_a_server(server, check):
    assert call(server, check).stdout == MET


@pytest.fixture(scope="module")
def mock_machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    archive = compile_square(folder, "square.a", "--emit", "static")
    wraps = "-Wl,--wrap=fopen,--wrap=access,--wrap=syscall"
    call("gcc", INCLUDE, HERE / "mock_machine.c", archive, wraps, "-o", folder / "machine")
    return folder / "machine"


def v2(folder, quota):
    return {f"{folder}/cpu.max": f"{quota} 100000\n"}


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


def mount(point, controllers=None, root="/"):
    kind = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2 cgroup2 rw,nsdelegate"
    return f"35 24 0:30 {root} /{point} rw,nosuid shared:9 - {kind}\n"


TOP, CPU = "sys/fs/cgroup", "sys/fs/cgroup/cpu,cpuacct"
# The lines of /proc/self/cgroup, those of mountinfo, the groups' files, and the threads.
MACHINES = {
    "no quota": ("0::/a/b", mount(TOP), v2(f"{TOP}/a/b", "max") | v2(f"{TOP}/other", 100000), 16),
    "more than there is": ("0::/", mount(TOP), v2(TOP, 9900000), 16),
    "container": ("0::/", mount(TOP), v2(TOP, 50000), 1),
    "service": (
        "0::/system.slice/my app:1.service",
        mount(TOP),
        v2(f"{TOP}/system.slice/my app:1.service", 250000) | v2(f"{TOP}/system.slice", 800000),
        3,
    ),
    "slice": ("0::/a/b/c", mount(TOP), v2(f"{TOP}/a/b/c", 900000) | v2(f"{TOP}/a", 400000), 4),
    "mounted elsewhere": ("0::/a", mount(r"my\040groups"), v2("my groups/a", 500000), 5),
    "hidden mount": ("0::/a", mount(f"{TOP}/unified"), v2(f"{TOP}/a", 500000), 5),
    "mount of another group": (
        "0::/ab",
        mount("other", root="/a") + mount(TOP),
        v2("other", 100000) | v2(f"{TOP}/ab", 700000),
        7,
    ),
    "v1": (
        "5:cpuset:/x\n4:cpu,cpuacct:/a/b\n0::/a/b",
        mount("sets", "cpuset") + mount(CPU, "cpu,cpuacct"),
        v1(f"{CPU}/a/b", -1) | v1(f"{CPU}/a", 600000) | v1(f"{CPU}/x", 1000) | v1("sets/a", 1000),
        6,
    ),
    "v1 service in a container": (
        "4:cpu,cpuacct:/docker/1f/service",
        mount(CPU, "cpu,cpuacct", root="/docker/1f"),
        v1(f"{CPU}/service", 200000) | v1(CPU, 800000),
        2,
    ),
    "no proc": (None, None, v1(f"{TOP}/cpu", 300000), 3),
    "damaged files": ("0\n\n0::/a", "- \n1 - cgroup2\n1 - cgroup", v2(f"{TOP}/a", "?"), 16),
}


@pytest.mark.parametrize("name", MACHINES)
def test_the_default_threads_keep_to_the_cpu_quota(tmp_path, mock_machine, name):
    groups, mounts, files, threads = MACHINES[name]
    if groups:
        files = files | {"proc/self/cgroup": groups + "\n", "proc/self/mountinfo": mounts}
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert int(call(mock_machine, cwd=tmp_path).stdout) == threads


@pytest.mark.old_glibc
@pytest.mark.parametrize(
    ("family", "platform", "machine"), [("x86-64", "64", "x86_64"), ("aarch64",) * 3]
)
def test_glibc_2_28(tmp_path, family, platform, machine):
    """Links the library and the archive with that glibc, and loads the library with dlopen."""
    prefix, package = tmp_path / "prefix", f"sysroot_linux-{platform}=2.28"
    call("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", package)
    root = prefix / f"{machine}-conda-linux-gnu/sysroot"
    compiler = ["clang-22", f"--target={machine}-linux-gnu", f"--sysroot={root}", INCLUDE]
    compiler += ["--gcc-toolchain=/usr", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64"]
    compiler += ["-static-libgcc", "-o", tmp_path / "program"]
    program = [root / "lib64/ld-2.28.so", "--library-path", root / "lib64", tmp_path / "program"]
    checks = ["masks", "sigwait", "fork"]
    if family == "aarch64":
        compiler += ["-fuse-ld=lld"]
        # QEMU has threads and signal masks of its own, and cannot fork beside threads.
        program, checks = ["qemu-aarch64", *program], ["sigwait"]

    library = compile_square(tmp_path, "square.so", "--target", family)
    archive = compile_square(tmp_path, "square.a", "--target", family, "--emit", "static")
    for model in [library], [archive, "-pthread"]:
        call(*compiler, HERE / "server.c", *model)
        assert call(*program, *checks).stdout == MET

    runner = [x for part in ("run", "files", "libquantc") for x in RUNTIME.glob(f"{part}/*.c")]
    call(*compiler, *runner, f"-I{ROOT}/build/include", "-ldl", "-pthread")
    x = np.arange(1 << 18, dtype=np.float32)
    np.testing.assert_array_equal(Program([*program, library])(x, flags=["--threads", 4])[0], x * x)
