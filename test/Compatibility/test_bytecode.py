"""Stored bytecode stays readable when the ops change. docs/testing.md says where it is from."""

from pathlib import Path

import pytest

from harness import BIN, call, quantc

FOLDER = Path(__file__).with_name("bytecode")
STORED = sorted(FOLDER.glob("format-*.mlirbc"))
CURRENT_VERSION = 2


def read(path, status=0):
    return call(BIN / "quant-opt", path, status=status)


def list_ops(path):
    """Leaves out the module's first line, which has the format only if the file was saved."""
    return read(path).stdout.splitlines()[1:]


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "saved.mlirbc"
    call(BIN / "quant-opt", FOLDER / "format-1.mlir", "--emit-bytecode", "-o", path)
    return path


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_a_stored_file_gives_every_op_with_its_attributes(path):
    assert list_ops(path) == list_ops(path.with_suffix(".mlir"))


def test_a_new_file_gives_every_op_with_its_attributes(saved):
    assert list_ops(saved) == list_ops(FOLDER / "format-1.mlir")


def test_an_attribute_that_the_op_lacks_is_not_ignored(saved):
    saved.write_bytes(saved.read_bytes().replace(b"reciprocal", b"from_later"))
    message = read(saved, status=1).stderr
    assert "later quantc, whose 'qc.quantize' has the attribute 'from_later'" in message


def test_a_later_version_of_the_dialect_is_refused_as_such(saved):
    def encode_version(number):
        """A section with the id 7 and a length of 1. Bytecode stores a small n as 2n + 1."""
        return bytes([7, 2 * 1 + 1, 2 * number + 1])

    later = CURRENT_VERSION + 1
    content = saved.read_bytes().replace(encode_version(CURRENT_VERSION), encode_version(later), 1)
    saved.write_bytes(content.replace(b"softmax", b"unknown"))
    message = quantc("inspect", saved, status=1).stderr
    assert f"by a later quantc, with bytecode version {later}" in message
