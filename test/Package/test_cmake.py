"""A project of its own, built against the installed package."""

import re
import shutil

import numpy as np
import onnx
import pytest

from harness import arm_runner, call
from manual import EXAMPLE
from onnx_text import parse

CROSS = [
    *["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"],
    *["-DCMAKE_C_COMPILER=clang-22", "-DCMAKE_C_COMPILER_TARGET=aarch64-linux-gnu"],
    "-DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld",
]


def save_model(folder, weight):
    """Only the side file depends on the weight."""
    model = parse("(float[n,4] x) => (float[n,3] y) { y = MatMul(x, w) }")
    weights = weight * np.eye(4, 3, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    folder.mkdir()
    options = {"save_as_external_data": True, "location": "side file", "size_threshold": 0}
    onnx.save(model, folder / "model.onnx", **options)


@pytest.mark.parametrize(
    ("generator", "arguments", "flags"),
    [("Ninja", "SHARED OPTIONS --dim n=2", []), ("Unix Makefiles", "", []), ("Ninja", "", CROSS)],
    ids=["shared", "static", "aarch64"],
)
def test_a_model_is_rebuilt_when_it_changes(tmp_path, installed, generator, arguments, flags):
    project, build = tmp_path / "my project", tmp_path / "my build"
    shutil.copytree(EXAMPLE, project)
    lists = project / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("classifier.mlir", f"one/model.onnx {arguments}"))
    save_model(project / "one", 1)
    save_model(project / "two", 2)
    call(
        "cmake",
        "-S",
        project,
        "-B",
        build,
        "-G",
        generator,
        f"-DCMAKE_PREFIX_PATH={installed}",
        *flags,
    )
    emulator = arm_runner("max")[:-1] if flags else []

    def build_and_run():
        log = call("cmake", "--build", build).stdout
        return "Compiling the model" in log, call(*emulator, build / "classify").stdout.split()[1]

    assert build_and_run() == (True, "-1.000,")
    assert build_and_run() == (False, "-1.000,")
    shutil.copyfile(project / "two/side file", project / "one/side file")
    assert build_and_run() == (True, "-2.000,")


def test_a_toolchain_that_finds_packages_only_in_its_sysroot(tmp_path, installed):
    only = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY"]
    (flag,) = re.findall(r"`(-Dquantc_DIR=.*?)`", (EXAMPLE.parent / "embedding.md").read_text())
    flag = flag.replace("PREFIX", str(installed))
    call("cmake", "-S", EXAMPLE, "-B", tmp_path, *CROSS, *only, flag)
    call("cmake", "--build", tmp_path)
    assert call(*arm_runner("max")[:-1], tmp_path / "classify").stdout.startswith("rises 0.939")


def test_a_missing_build_package_is_named(tmp_path):
    checkout = EXAMPLE.parents[1]
    message = call(
        "cmake", checkout, "-DCMAKE_IGNORE_PATH=/usr/include", cwd=tmp_path, status=1
    ).stderr
    assert "Building quantc needs" in message
    assert "apt-get install cmake" in message
