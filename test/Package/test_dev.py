"""What tools/dev asks for on each kind of host, with stand-ins for the programs that it calls."""

import os
import re

import pytest

from harness import ROOT, call


@pytest.mark.parametrize(("machine", "other"), [("x86_64", "arm64"), ("aarch64", "amd64")])
def test_a_host_gets_the_c_library_of_the_other_architecture(tmp_path, machine, other):
    scripts = {
        "uname": f"echo {machine}",
        "dpkg-query": f"echo $3 >> {tmp_path}/packages; echo installed",
        "cmake": "true",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    call(ROOT / "tools/dev", "build", env={"PATH": f"{tmp_path}:{os.defpath}"})
    crossing = [x for x in (tmp_path / "packages").read_text().split() if x.endswith("-cross")]
    assert crossing == [f"libc6-dev-{other}-cross", f"libgcc-12-dev-{other}-cross"]


def test_the_usage_lists_the_benchmarks_of_the_manual():
    usage = call(ROOT / "tools/dev", status=2).stderr
    listed = " ".join(re.findall(r"a (?:timing|check): (.*)", usage)).split()
    manual = (ROOT / "docs/performance.md").read_text()
    assert set(listed) == set(re.findall(r"^tools/dev bench (\w+)", manual, re.MULTILINE))
