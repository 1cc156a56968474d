"""What an ONNX file says of itself. The package needs only NumPy, so it reads the fields here."""

import mmap
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from ..runtime.model import Port

# NumPy's names, by the numbers of TensorProto.DataType.
ELEMENT_TYPES = {
    **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"},
    **{9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16"},
}
# What ONNX Runtime reports for a model without a version.
_NO_VERSION = 2**63 - 1
# Before this IR version each initializer had to be listed as an input, so that meant nothing.
_FIRST_WITH_DEFAULTS = 4

Size = int | str | None


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[Size]


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass
class Declarations:
    """`overridable` holds the inputs that have an initializer for their default.

    `open_denotations` are those of the inputs' open sizes, in lower case.
    """

    metadata: ModelMetadata = field(default_factory=ModelMetadata)
    inputs: list[NodeArg] = field(default_factory=list)
    outputs: list[NodeArg] = field(default_factory=list)
    overridable: list[NodeArg] = field(default_factory=list)
    open_denotations: set[str] = field(default_factory=set)


def name_type(name: str) -> str:
    """From NumPy's name to ONNX Runtime's."""
    return f"tensor({name.replace('float32', 'float').replace('float64', 'double')})"


class _Message:
    """The fields of one protobuf message. A nested one is not read until it is asked for."""

    def __init__(self, data: mmap.mmap, span: slice) -> None:
        self._data, self._position = data, span.start
        self.numbers: dict[int, int] = {}
        self._spans: defaultdict[int, list[slice]] = defaultdict(list)
        while self._position < span.stop:
            number, wire_type = divmod(self._read_varint(), 8)
            if wire_type == 0:
                self.numbers[number] = self._read_varint()
                continue
            length = {1: 8, 5: 4}.get(wire_type) or max(self._read_varint(), 0)
            self._spans[number].append(slice(self._position, self._position + length))
            self._position += length

    def _read_varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            byte = self._data[self._position]
            self._position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value - 2**64 if value >= 2**63 else value

    def children(self, number: int) -> list["_Message"]:
        return [_Message(self._data, span) for span in self._spans[number]]

    def child(self, number: int) -> "_Message":
        return _Message(self._data, (self._spans[number] or [slice(0, 0)])[-1])

    def text(self, number: int) -> str:
        spans = self._spans[number]
        return self._data[spans[-1]].decode(errors="replace") if spans else ""


# The numbers below are those of the fields in onnx.proto.
def _list_dims(info: _Message) -> list[_Message]:
    return info.child(2).child(1).child(2).children(1)


def _read_value_info(info: _Message) -> NodeArg:
    tensor, dims = info.child(2).child(1), _list_dims(info)
    shape = [x.numbers[1] if x.numbers.get(1, -1) >= 0 else x.text(2) or None for x in dims]
    element = ELEMENT_TYPES.get(tensor.numbers.get(1, 0))
    return NodeArg(info.text(1), name_type(element) if element else "", shape)


def _read_model(model: _Message) -> Declarations:
    graph = model.child(7)
    metadata = ModelMetadata(
        producer_name=model.text(2),
        graph_name=graph.text(2),
        graph_description=graph.text(10),
        domain=model.text(4),
        description=model.text(6),
        version=model.numbers.get(5, _NO_VERSION),
        custom_metadata_map={entry.text(1): entry.text(2) for entry in model.children(14)},
    )
    initializers = {tensor.text(8) for tensor in graph.children(5)}
    inputs = list(map(_read_value_info, graph.children(11)))
    dims = [dim for info in graph.children(11) for dim in _list_dims(info)]
    has_defaults = model.numbers[1] >= _FIRST_WITH_DEFAULTS
    return Declarations(
        metadata,
        [each for each in inputs if each.name not in initializers],
        list(map(_read_value_info, graph.children(12))),
        [each for each in inputs if each.name in initializers and has_defaults],
        {dim.text(3).lower() for dim in dims if dim.numbers.get(1, -1) < 0},
    )


def read_declarations(path: Path) -> Declarations:
    """For a file that the compiler has accepted. One of another format declares nothing."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        is_onnx = data[:1] == b"\x08"
        return _read_model(_Message(data, slice(0, len(data)))) if is_onnx else Declarations()


def describe_port(port: Port, declared: NodeArg | None, open_names: set[Size]) -> NodeArg:
    """As in ONNX Runtime, a known size replaces a declared name, and an unknown one is None.

    `open_names` are the names that the file gives to sizes of its inputs.
    """
    shape: list[Size] = list(port.shape)
    if declared:
        given = declared.shape if len(declared.shape) == len(shape) else [None] * len(shape)
        shape = [
            size if isinstance(size, int) or (name is None and size in open_names) else name
            for size, name in zip(shape, given, strict=True)
        ]
    return NodeArg(port.name, name_type(port.dtype.name), shape)
