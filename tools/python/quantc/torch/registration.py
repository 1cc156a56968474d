"""Makes `torch.compile(backend="quantc")` work after `import quantc`, which imports no PyTorch."""

from typing import Any

from ..ort.startup._quantc_import_hook import when_imported


def _add_entry_point(registry: Any) -> None:
    """Adds what an installed wheel declares, for a package that is only on the path.

    `register_backend` would clash with the wheel: PyTorch imports this package to load the entry
    point, and then refuses to register its name a second time.
    """
    from importlib.metadata import EntryPoint

    entry = EntryPoint("quantc", "quantc.torch.backend:compile_graph", "torch_dynamo_backends")
    registry._BACKENDS.setdefault(entry.name, entry)


def register_backend() -> None:
    when_imported("torch._dynamo.backends.registry", _add_entry_point)
