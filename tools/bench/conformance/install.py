"""Follows the manual as a new user would, with MiniLM. It needs root, for chroot.

The wheel and the Debian package go into a fresh Debian 12 that has no LLVM and no compiler. The
check on glibc 2.34 needs micromamba.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import quantc
from common.flags import make_parser, parse_flags
from common.measure import print_verdict, time_in_turns
from common.programs import BIN, output_of, run_quantc

CHECKOUT = BIN.parents[1]
MODEL = "minilm/onnx/model_quantized.onnx"
SIZES = "--dim batch_size=1 --dim sequence_length=16"
RUN_MINILM = f"""quantc compile {MODEL} --target x86-64 --name minilm -o minilm.so
quantc-run minilm.so --bench 1 {SIZES} --output-dir out"""
SESSION = f"""import quantc as ort, numpy
session = ort.InferenceSession('{MODEL}')
outputs = session.run(None, {{each.name: [[1] * 16] for each in session.get_inputs()}})
assert outputs[0].tobytes() == numpy.load('out/output_0.npy').tobytes()"""
RUN_WHEEL = f'PATH=$PWD/env/bin:$PATH\n{RUN_MINILM}\npython -c "{SESSION}"'
MAX_OVERHEAD_MICROSECONDS = 20


def read_blocks(page: str, language: str = "sh") -> list[str]:
    text = (CHECKOUT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def shell(script: str, folder: Path, root: Path | None = None, **variables: str) -> str:
    """Runs the script in the folder. With `root`, which holds the folder, it runs in a chroot."""
    environment = {**os.environ, "CHECKOUT": str(CHECKOUT), "PYTHONPATH": "", **variables}
    command = ["bash", "-ec", script]
    if root:
        environment = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", **variables}
        inside = f"cd /{folder.relative_to(root)}\n{script}"
        command = [
            "unshare",
            f"--mount-proc={root}/proc",
            "chroot",
            str(root),
            *command[:2],
            inside,
        ]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


class Installation:
    def __init__(self, folder: Path, mirror: list[str]) -> None:
        self.folder, self.mirror = folder, mirror
        self.example = Path(shutil.copytree(CHECKOUT / "docs/example", folder / "example"))
        self.wheel, self.deb, self.git, self.cmake = read_blocks("install.md")
        shell(self.cmake, folder, HOME=str(folder))
        path = f"{folder}/.local/bin:{os.environ['PATH']}"
        self.printed = shell(
            "\n".join([*read_blocks("search.md"), RUN_MINILM]), self.example, PATH=path
        )

    def gives_the_same_bits(self, folder: Path) -> bool:
        ours, theirs = (each / "out/output_0.npy" for each in (self.example, folder))
        return ours.read_bytes() == theirs.read_bytes()

    def copy_model_to(self, folder: Path) -> Path:
        shutil.copytree(self.example / "minilm", folder / "minilm")
        return folder

    def search(self) -> bool:
        return read_blocks("search.md", "text")[0] in self.printed

    def packages(self) -> bool:
        root, dist = self.folder / "debian", CHECKOUT / "build/dist"
        output_of("debootstrap", "--variant=minbase", "bookworm", root, *self.mirror)
        with_deb, with_wheel = (self.copy_model_to(root / name) for name in ("deb", "wheel"))
        (deb,), (wheel,) = dist.glob("*.deb"), dist.glob("*.whl")
        print(
            f"  wheel {wheel.stat().st_size / 1e6:.0f} MB, .deb {deb.stat().st_size / 1e6:.0f} MB"
        )
        shutil.copy(deb, with_deb)
        shell(f"{self.deb}\n{RUN_MINILM}\ndpkg --remove quantc", with_deb, root)

        # The root gets its Python packages as files, so it needs none of this machine's settings.
        output_of(sys.executable, "-m", "pip", "download", "--dest", with_wheel, wheel)
        shell("apt-get update && apt-get install -y python3-venv", with_wheel, root)
        shell(f"{self.wheel}\n{RUN_WHEEL}", with_wheel, root, PIP_NO_INDEX="1", PIP_FIND_LINKS=".")
        tools = [
            x for name in ("cc", "ld", "clang*", "libLLVM*") for x in root.glob(f"usr/**/{name}")
        ]
        return not tools and all(map(self.gives_the_same_bits, (with_deb, with_wheel)))

    def old_glibc(self) -> bool:
        """The wheel, in a root whose only C library is the oldest that its tag admits."""
        root, (wheel,) = self.folder / "old", (CHECKOUT / "build/dist").glob("*.whl")
        folder = self.copy_model_to(root / "wheel")
        packages = "sysroot_linux-64=2.34", "python=3.11", "pip", "bash", "libstdcxx"
        output_of(
            "micromamba", "create", "-qy", "-c", "conda-forge", "-p", folder / "env", *packages
        )
        (root / "lib64").symlink_to("wheel/env/x86_64-conda-linux-gnu/sysroot/lib64")
        for name in "proc", "tmp", "dev":
            (root / name).mkdir()
        (root / "dev/null").touch()
        output_of(sys.executable, "-m", "pip", "download", "--dest", folder, wheel)
        script = f"""python -c "import os; assert os.confstr('CS_GNU_LIBC_VERSION') == 'glibc 2.34'"
            python -m pip install --no-index --find-links . quantc
            export LD_LIBRARY_PATH=$PWD/env/lib  # NumPy needs libstdc++ and zlib.
            {RUN_WHEEL}"""
        shell(script, folder, root, PATH="/wheel/env/bin:/usr/sbin:/usr/bin")
        return self.gives_the_same_bits(folder)

    def git_url(self) -> bool:
        folder = self.copy_model_to(self.folder / "git")
        shell(f"{self.git}\n{RUN_WHEEL}", folder, QUANTC_CACHE=str(folder / "cache"))
        return self.gives_the_same_bits(folder)

    def only_libc(self) -> bool:
        root = self.folder / "libc"
        glibc = [f"lib/x86_64-linux-gnu/{name}" for name in ("libc.so.6", "libpthread.so.0")]
        for library in "lib64/ld-linux-x86-64.so.2", *glibc:
            (root / library).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path("/", library), root / library)
        for file in BIN / "quantc-run", self.example / "minilm.so":
            shutil.copy(file, root)
        shell(f"chroot . /quantc-run minilm.so --bench 1 {SIZES} --output-dir out", root)
        return self.gives_the_same_bits(root)

    def musl(self) -> bool:
        query = read_blocks("search.md")[-1].replace("./search", "./musl")
        printed = shell(f"musl-gcc -O2 search.c ./minilm.so -o musl\n{query}", self.example)
        return printed == read_blocks("search.md", "text")[0]

    def call_overhead(self) -> bool:
        """Uses a model with three inputs and almost no work, so that only the overhead is timed."""
        kind, library = "tensor<1x16xi64>", self.folder / "sum.so"
        (self.folder / "sum.mlir").write_text(
            f"""func.func @main(%a: {kind}, %b: {kind}, %c: {kind}) -> {kind} {{
              %ab = "qc.add"(%a, %b) : ({kind}, {kind}) -> {kind}
              %abc = "qc.add"(%ab, %c) : ({kind}, {kind}) -> {kind}
              return %abc : {kind} }}"""
        )
        run_quantc("compile", self.folder / "sum.mlir", "-o", library)
        model, session = quantc.load(library, threads=1), quantc.InferenceSession(library)
        feed = {name: np.ones((1, 16), np.int64) for name in model.input_names}

        def time_calls(call: Callable[[], object], count: int = 5000) -> float:
            start = time.perf_counter()
            for _ in range(count):
                call()
            return (time.perf_counter() - start) / count * 1e6

        def time_c() -> float:
            report = output_of(BIN / "quantc-run", library, "--bench=5000", "--threads=1")
            return float(json.loads(report)["median_ms"]) * 1e3

        timers: dict[str, Callable[[], float]] = {
            "C": time_c,
            "a model": partial(time_calls, partial(model, *feed.values())),
            "a session": partial(time_calls, partial(session.run, None, feed)),
        }
        times = {name: float(np.median(each)) for name, each in time_in_turns(timers, 9).items()}
        print("  microseconds a call: " + "; ".join(f"{k} {v:.1f}" for k, v in times.items()))
        return max(times.values()) - times["C"] < MAX_OVERHEAD_MICROSECONDS


def main() -> int:
    checks = ["search", "packages", "old_glibc", "git_url", "only_libc", "musl", "call_overhead"]
    parser = make_parser(__doc__)
    parser.add_argument("--check", action="append", choices=checks, help="default: all")
    parser.add_argument(
        "--mirror", nargs=1, default=[], help="of Debian, if not debootstrap's default"
    )
    flags = parse_flags(parser)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        installation = Installation(Path(folder), flags.mirror)
        for name in flags.check or checks:
            print(name, flush=True)
            results.append(getattr(installation, name)())
            print_verdict(results[-1])
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
