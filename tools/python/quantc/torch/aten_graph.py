"""Writes a graph of ATen operators in the format of torch.export.save, without running it.

The compiler infers shapes, so only those of the inputs are written.
"""

import itertools
import json
import math
import operator
import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, TensorArgument
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from . import guards
from .decomposition import decompose
from .half_weights import HalfWeights

Json = dict[str, Any]

_DTYPE_CODES = {
    torch.uint8: 1,
    torch.int8: 2,
    torch.int16: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bool: 12,
    torch.bfloat16: 13,
    torch.uint16: 28,
    torch.float8_e4m3fn: 29,
    torch.float8_e5m2: 30,
    torch.float8_e4m3fnuz: 31,
    torch.float8_e5m2fnuz: 32,
    torch.float8_e8m0fnu: 33,
    torch.uint32: 34,
    torch.uint64: 35,
}


def is_aten_graph(model: Any) -> bool:
    return (
        isinstance(model, torch.fx.GraphModule)
        and all("val" in node.meta for node in model.graph.find_nodes(op="placeholder"))
        and any(isinstance(node.target, torch._ops.OpOverload) for node in model.graph.nodes)
    )


def _name(name: str) -> Json:
    return {"as_tensor": {"name": name}}


def _size(size: Any) -> Json:
    if isinstance(size, int) or size.node.expr.is_number:
        return {"as_int": int(size)}
    return {"as_expr": {"expr_str": sympy.srepr(size.node.expr)}}


def _describe(tensor: Any) -> Json:
    return {"dtype": _DTYPE_CODES[tensor.dtype], "sizes": [_size(size) for size in tensor.shape]}


def _write_aligned(archive: zipfile.ZipFile, name: str, tensor: Any) -> None:
    """Pads the entry's header as PyTorch does, so that the compiler can map the data in place."""
    alignment, header_bytes, padding_id = 64, 30 + 4 + 20, 0x4246
    assert archive.fp
    padding = -(archive.fp.tell() + header_bytes + len(name)) % alignment
    entry = zipfile.ZipInfo(name)
    entry.extra = struct.pack(f"<HH{padding}x", padding_id, padding)
    with archive.open(entry, "w", force_zip64=True) as file:
        file.write(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data)


class _Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.weights: Json = {}
        # The entry for each place in memory, which its tensor keeps from being used again.
        self.entries: dict[Any, tuple[str, Any]] = {}
        self.specs: list[Json] = []
        # The argument to write for each node. An input or a decomposed node has another name there.
        self.aliases: dict[torch.fx.Node, Json] = {}

    def add_entry(self, tensor: Any) -> str:
        """Tied weights have several paths, but are written once."""
        place = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        if place not in self.entries:
            self.entries[place] = f"weight_{len(self.entries)}", tensor
            _write_aligned(self.archive, f"model/data/weights/{self.entries[place][0]}", tensor)
        return self.entries[place][0]

    def add_tensor(self, name: str, path: str, tensor: Any) -> None:
        if path not in self.weights:
            data = tensor.detach().cpu()
            entry = self.add_entry(data)
            strides = torch.empty(data.shape, device="meta").stride()
            layout = {"strides": [_size(each) for each in strides], "storage_offset": _size(0)}
            self.weights[path] = {"path_name": entry, "tensor_meta": _describe(data) | layout}
        self.specs.append({"buffer": {"arg": {"name": name}, "buffer_name": path}})

    def argument(self, value: Any, owner: Any) -> Json:
        if isinstance(value, torch.fx.Node):
            target = operator.attrgetter(value.target)(owner) if value.op == "get_attr" else None
            if isinstance(target, torch.fx.GraphModule):
                return {"as_graph": {"graph": self.graph(target)}}
            return self.aliases.get(value, _name(value.name))
        if isinstance(value, list | tuple):
            return {"as_arguments": [self.argument(each, owner) for each in value]}
        if isinstance(value, torch.dtype):
            return {"as_scalar_type": _DTYPE_CODES[value]}
        if isinstance(value, torch.device):
            return {"as_device": {}}
        if isinstance(value, float):
            return {"as_float": value if math.isfinite(value) else str(value)}
        if isinstance(value, bool | int | str):
            return {f"as_{'string' if isinstance(value, str) else type(value).__name__}": value}
        if value is None or isinstance(value, torch.layout | torch.memory_format):
            return {"as_none": True}
        raise TypeError(f"the graph holds a {type(value).__name__} as an argument")

    def call(self, name: str, target: str, arguments: list[Json], named: Json) -> Json:
        inputs = [{"arg": each, "kind": 1} for each in arguments]
        inputs += [{"name": key, "arg": each, "kind": 2} for key, each in named.items()]
        return {"target": target, "inputs": inputs, "outputs": [_name(name)]}

    def fake_quantize(self, node: Any, owner: Any) -> Json:
        """A fake quantizer stands for the rounding that conversion would put in its place."""
        module = owner.get_submodule(node.target)
        if not hasattr(module, "fake_quant_enabled"):
            raise TypeError(f"the graph calls the module '{node.target}'; convert the model first")
        arguments = [self.argument(node.args[0], owner)]
        if not module.fake_quant_enabled:
            return self.call(node.name, "torch.ops.aten.clone", arguments, {})
        for part, tensor in zip(("scale", "zero_point"), module.calculate_qparams(), strict=True):
            self.add_tensor(f"{node.name}.{part}", f"{node.target}.{part}", tensor)
            arguments.append(_name(f"{node.name}.{part}"))
        axis = [module.ch_axis] if module.is_per_channel else []
        arguments += [{"as_int": each} for each in (*axis, module.quant_min, module.quant_max)]
        kind = "channel" if axis else "tensor"
        return self.call(
            node.name, f"torch.ops.aten.fake_quantize_per_{kind}_affine", arguments, {}
        )

    def add_sum(self, graph: Json, node: Any, owner: Any, name: str) -> Json:
        """`sym_sum` takes any number of sizes, in a list or one by one."""
        total, *terms = (self.argument(each, owner) for each in tree_leaves(node.args))
        for index, term in enumerate(terms):
            graph["nodes"].append(self.call(f"{name}/{index}", "add", [total, term], {}))
            total = _name(f"{name}/{index}")
        return total

    def add_call(self, graph: Json, node: Any, owner: Any, name: str) -> None:
        if parts := decompose(node, owner):
            body, operands = parts
            for inner, operand in zip(
                body.graph.find_nodes(op="placeholder"), operands, strict=True
            ):
                self.aliases[inner] = self.argument(operand, owner)
            self.add_nodes(graph, body, f"{name}/")
            self.aliases[node] = self.argument(body.graph.output_node().args[0], body)
            return
        if _takes_only_result(node):
            self.aliases[node] = self.argument(node.args[0], owner)
            return
        if node.target is torch.sym_sum:
            self.aliases[node] = self.add_sum(graph, node, owner, name)
            return
        arguments = [self.argument(each, owner) for each in node.args]
        named = {key: self.argument(each, owner) for key, each in node.kwargs.items()}
        graph["nodes"].append(self.call(name, _target(node), arguments, named))

    def add_nodes(self, graph: Json, module: Any, prefix: str = "") -> None:
        for node in module.graph.nodes:
            name = prefix + node.name
            self.aliases.setdefault(node, _name(name))
            if path := _find_attribute(node):
                value = operator.attrgetter(path)(module)
                if isinstance(value, HalfWeights) and node.users:
                    self.add_tensor(f"{name}.stored", prefix + path, value.stored)
                    operands = [_name(f"{name}.stored"), self.argument(value.dtype, module)]
                    graph["nodes"].append(self.call(name, "torch.ops.aten.to.dtype", operands, {}))
                # Any other subclass is only read through its inner tensors.
                elif (
                    torch.is_tensor(value)
                    and node.users
                    and not is_traceable_wrapper_subclass(value)
                ):
                    self.add_tensor(name, prefix + path, value)
            elif node.op == "call_module":
                if node.target != "_guards_fn":
                    graph["nodes"].append(self.fake_quantize(node, module))
            elif node.op not in ("placeholder", "output"):
                self.add_call(graph, node, module, name)

    def graph(self, module: Any) -> Json:
        graph: Json = {"nodes": []}
        self.add_nodes(graph, module)
        graph["inputs"] = [self.aliases[n] for n in module.graph.find_nodes(op="placeholder")]
        (result,) = module.graph.output_node().args
        results = result if isinstance(result, list | tuple) else [result]
        graph["outputs"] = [self.argument(each, module) for each in results]
        return graph


def _find_attribute(node: Any) -> str | None:
    """The path of the attribute that a node reads, if it reads one."""
    if node.op == "get_attr":
        return str(node.target)
    if str(node.target).startswith("export.access_subclass_inner_tensor"):
        outer = _find_attribute(node.args[0])
        return outer and f"{outer}.{node.args[1]}"
    return None


def _takes_only_result(node: Any) -> bool:
    """FX takes a lone result of `torch.cond` from a tuple, but in an archive it has none."""
    source = node.args[0] if node.target is operator.getitem else None
    return (
        isinstance(getattr(source, "target", None), torch._ops.HigherOrderOperator)
        and len(node.args[0].meta.get("val", ())) == 1
    )


def _target(node: Any) -> str:
    if isinstance(node.target, torch._ops.OpOverload):
        return f"torch.ops.{node.target}"
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return f"torch.ops.higher_order.{node.target.name()}"
    return str(getattr(node.target, "__name__", node.target))


def save(
    module: Any,
    path: Path,
    names: Sequence[str] = (),
    saved_guards: Sequence[str] = (),
    branches: Sequence[Any] = (),
    output_names: Sequence[str] = (),
    conditions: Sequence[Any] | None = None,
) -> list[str]:
    """Returns the names of the inputs, which are the graph's own unless `names` gives them.

    Each run checks the graph's own guards, `saved_guards` as text, and `branches` as formulas.
    `conditions` take the place of the graph's own guards and ranges.
    Outputs are numbered, unless `output_names` names them.
    """
    placeholders = module.graph.find_nodes(op="placeholder")
    tensors = [node for node in placeholders if torch.is_tensor(node.meta["val"])]
    nodes = dict(zip(names or [node.name for node in tensors], tensors, strict=True))
    inputs = {name: node.meta["val"] for name, node in nodes.items()}
    with zipfile.ZipFile(path, "w") as archive:
        writer = _Writer(archive)
        writer.aliases = {node: _name(name) for name, node in nodes.items()}
        graph = writer.graph(module)
        graph["tensor_values"] = {name: _describe(tensor) for name, tensor in inputs.items()}
        signature = {
            "input_specs": writer.specs
            + [
                {"user_input": {"arg": writer.aliases[node]}}
                if node in tensors
                else {"constant_input": {}}
                for node in placeholders
            ],
            "output_specs": [
                {"user_output": {"arg": each, "name": name}}
                for each, name in itertools.zip_longest(graph["outputs"], output_names)
            ],
        }
        model: Json = {"graph_module": {"graph": graph, "signature": signature}}
        model |= {"schema_version": {"major": 8}} | guards.describe(
            module, inputs, branches, conditions
        )
        model["guards_code"] = [*model.get("guards_code", ()), *saved_guards]
        texts = {
            "archive_format": "pt2",
            "archive_version": "0",
            "models/model.json": json.dumps(model),
            "data/weights/model_weights_config.json": json.dumps({"config": writer.weights}),
        }
        for name, text in texts.items():
            # A plain name would get the time of day, and the cache would never see a file twice.
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), text)
    return [*inputs]


def save_program(program: Any, path: Path) -> list[str]:
    """The same for an ExportedProgram. One that was loaded from a file has its guards as text."""
    specs = program.graph_signature.input_specs
    own = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]
    names = [each.name for each in own if isinstance(each, TensorArgument)]
    return save(program.module(check_guards=False), path, names, program._guards_code)
