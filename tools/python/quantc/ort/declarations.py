"""What an ONNX file says of itself, in ONNX Runtime's classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from ..runtime.model import Port

# NumPy's names, by the numbers of TensorProto.DataType.
ELEMENT_TYPES = {
    **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"},
    **{9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16"},
}
# What ONNX Runtime reports for a model without a version.
_NO_VERSION = 2**63 - 1
# From quantc's names of types to NumPy's.
_NUMPY_NAMES = {
    **{
        f"{kind[0]}{bits}": f"{kind}{bits}"
        for kind in ("int", "uint", "float")
        for bits in (8, 16, 32, 64)
    },
    **{"bool": "bool", "bf16": "bfloat16"},
}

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


def name_type(name: str) -> str:
    """From NumPy's name to ONNX Runtime's."""
    return f"tensor({name.replace('float32', 'float').replace('float64', 'double')})"


def _make_node_arg(value: Mapping[str, Any]) -> NodeArg:
    kind = name_type(_NUMPY_NAMES[value["type"]]) if value["type"] else ""
    return NodeArg(value["name"], kind, list(value["shape"] or ()))


def _make_metadata(fields: Mapping[str, Any]) -> ModelMetadata:
    texts = "producer_name", "graph_name", "graph_description", "domain", "description"
    return ModelMetadata(
        **{name: fields[name] for name in texts},
        version=_NO_VERSION if fields["version"] is None else fields["version"],
        custom_metadata_map=dict(fields["properties"]),
    )


def _make_input_flag(value: Mapping[str, Any]) -> str:
    shape = value["shape"] or ()
    sizes = (x if isinstance(x, int) else f"size_{axis}" for axis, x in enumerate(shape))
    return f"--input-shape={value['name']}={value['type']}:{','.join(map(str, sizes))}"


@dataclass
class Declarations:
    """`overridable` holds the inputs that have an initializer for their default.

    For each of those, `input_flags` has the flag that makes it an input of the compiled model.
    `open_denotations` are those of the inputs' open sizes, in lower case.
    """

    metadata: ModelMetadata = field(default_factory=ModelMetadata)
    inputs: list[NodeArg] = field(default_factory=list)
    outputs: list[NodeArg] = field(default_factory=list)
    overridable: list[NodeArg] = field(default_factory=list)
    input_flags: dict[str, str] = field(default_factory=dict)
    open_denotations: set[str] = field(default_factory=set)

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any]) -> Self:
        """Only a model that was compiled from an ONNX file declares anything."""
        if not (declared := summary.get("declared")):
            return cls()
        return cls(
            _make_metadata(declared["metadata"]),
            list(map(_make_node_arg, declared["inputs"])),
            list(map(_make_node_arg, declared["outputs"])),
            list(map(_make_node_arg, declared["overridable"])),
            {value["name"]: _make_input_flag(value) for value in declared["overridable"]},
            {
                denotation.lower()
                for value in declared["inputs"] + declared["overridable"]
                for size, denotation in zip(value["shape"] or (), value["denotations"], strict=True)
                if not isinstance(size, int)
            },
        )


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
