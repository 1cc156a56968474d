"""Batch inference on Ray Data, from Parquet to Parquet. See docs/scale.md."""

import contextlib
import math
import os
import pickle
import shutil
import site
import tempfile
import urllib.parse
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import ray
from numpy.typing import NDArray
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.state import state as cluster_state
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata
from ray.data.datasource.path_util import _resolve_paths_and_filesystem
from ray.data.extensions import ArrowTensorArray, ArrowVariableShapedTensorArray

from .ort.options import SessionOptions
from .ort.session import InferenceSession
from .runtime.installation import LIBQUANTC, PACKAGE
from .runtime.library import load_api, read_summary
from .tasks.folder import LIBRARY, BuiltFolder, TaskKind, is_built
from .tasks.text_columns import TextColumns

__all__ = ["infer"]

Arrays = Mapping[str, NDArray[Any]]
# Gives the new columns of a batch.
Compute = Callable[[pa.Table], Arrays]
# Enough to hide the cost of a task, and little to lose with a worker.
_BATCHES_PER_TASK = 16


def _to_numpy(name: str, column: pa.ChunkedArray) -> NDArray[Any]:
    """Each level of lists becomes an axis."""
    values, shape = column.combine_chunks(), [len(column)]
    if values.null_count:
        raise ValueError(f"column {name!r} has nulls")
    if isinstance(values, pa.FixedShapeTensorArray | ArrowTensorArray):
        return np.asarray(values.to_numpy_ndarray())
    if isinstance(values, ArrowVariableShapedTensorArray):
        rows = list(values.to_numpy())
        if len({row.shape for row in rows}) > 1:
            raise ValueError(
                f"column {name!r} has tensors of several shapes; pad them in `prepare`"
            )
        return np.stack(rows)
    while not values.null_count and hasattr(values, "value_lengths"):
        lengths = values.value_lengths().unique()
        if len(lengths) > 1:
            raise ValueError(f"column {name!r} has lists of several lengths; pad them in `prepare`")
        values, shape = values.flatten(), [*shape, lengths[0].as_py() if lengths else 0]
    if values.null_count:
        raise ValueError(f"column {name!r} has nulls")
    return np.asarray(values.to_numpy(zero_copy_only=False).reshape(shape))


def _to_arrow(name: str, array: NDArray[Any], rows: int) -> pa.Array:
    if array.shape[:1] != (rows,):
        raise ValueError(f"result {name!r} has shape {array.shape}, but the batch has {rows} rows")
    values = pa.array(array.ravel())
    for axis in reversed(range(1, array.ndim)):
        offsets = np.arange(np.prod(array.shape[:axis]) + 1) * array.shape[axis]
        values = pa.LargeListArray.from_arrays(offsets, values)
    return values


def _unite_fields(first: pa.Field, later: pa.Field) -> pa.Field:
    """A field that holds both types. Without one it is `first`, and a misfit fails when read."""
    try:
        both = [pa.schema([first]), pa.schema([later])]
        return pa.unify_schemas(both, promote_options="permissive").field(0)
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return first


def _unite_schemas(first: pa.Schema, schemas: Iterable[pa.Schema]) -> pa.Schema:
    """A schema with the columns of every file. Arrow would read only those of the first."""
    fields = {field.name: field for field in first}
    for schema in schemas:
        for field in schema:
            known = fields.setdefault(field.name, field)
            if known != field:
                fields[field.name] = _unite_fields(known, field)
    # A column is null in the rows of a file that lacks it.
    return pa.schema([field.with_nullable(True) for field in fields.values()], first.metadata)


def _keep_tensor_types(united: pa.Schema, own: pa.Schema) -> pa.Schema:
    """A tensor column's type holds its shape, which may differ from file to file."""
    for field in own:
        if isinstance(field.type, pa.BaseExtensionType):
            united = united.set(united.get_field_index(field.name), field.with_nullable(True))
    return united


def _cut_into_batches(row_group: Any, schema: pa.Schema, batch_size: int) -> list[pa.Table]:
    """Each batch travels as one row, so nothing that Ray does to its blocks can change it."""
    table = row_group.to_table(schema=schema)
    # A slice would be pickled with the whole table.
    rows = np.split(np.arange(len(table)), range(batch_size, len(table), batch_size))
    batches = [pickle.dumps(table.take(each)) for each in rows]
    return [pa.table({"batch": pa.array(batches, pa.large_binary())})]


class _Batches(Datasource):  # type: ignore[misc]
    def __init__(self, source: str, batch_size: int) -> None:
        super().__init__()
        dataset = pyarrow.dataset.dataset(source, format="parquet", partitioning="hive")
        self._tasks, self.count = [], 0
        files = list(dataset.get_fragments())
        self.schema = _unite_schemas(dataset.schema, (file.physical_schema for file in files))
        for file in files:
            schema = _keep_tensor_types(self.schema, file.physical_schema)
            for row_group in file.split_by_row_group():
                (about,) = row_group.row_groups
                if count := math.ceil(about.num_rows / batch_size):
                    read = partial(_cut_into_batches, row_group, schema, batch_size)
                    sizes = BlockMetadata(
                        num_rows=count,
                        size_bytes=about.total_byte_size,
                        input_files=None,
                        exec_stats=None,
                    )
                    self._tasks.append(ReadTask(read, sizes))
                    self.count += count
        if not self.count:
            raise ValueError(f"{source} holds no rows")

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *arguments: Any, **options: Any) -> list[ReadTask]:
        return self._tasks


def _open_session(content: bytes, threads: int) -> InferenceSession:
    options = SessionOptions()
    options.intra_op_num_threads = threads
    return InferenceSession(content, options)


def _compute_with(
    session: InferenceSession,
    prepare: Compute | None = None,
    finish: Callable[[Arrays, Arrays], Arrays] | None = None,
) -> Compute:
    input_names = [port.name for port in session.get_inputs()]
    output_names = [port.name for port in session.get_outputs()]

    def compute(batch: pa.Table) -> Arrays:
        if prepare:
            inputs = prepare(batch)
        else:
            present = (name for name in input_names if name in batch.column_names)
            inputs = {name: _to_numpy(name, batch[name]) for name in present}
        outputs = dict(zip(output_names, session.run(None, dict(inputs)), strict=True))
        return finish(outputs, inputs) if finish else outputs

    return compute


class _Worker:
    def __init__(self, open_model: Callable[[], Compute]) -> None:
        self.compute = open_model()

    def __call__(self, batches: pa.Table) -> Iterator[pa.Table]:
        """Ray joins the results, since only it can join tensor columns of several shapes."""
        for batch in batches["batch"].to_pylist():
            yield self.extend(pickle.loads(batch))

    def extend(self, batch: pa.Table) -> pa.Table:
        for name, array in self.compute(batch).items():
            if name in batch.column_names:
                raise ValueError(f"the source already has a column {name!r}; rename one of them")
            batch = batch.append_column(name, _to_arrow(name, np.asarray(array), len(batch)))
        return batch


@contextlib.contextmanager
def _staying_local() -> Iterator[None]:
    """A Ray that is started in here listens on loopback only, and reports to nobody."""
    with tempfile.TemporaryDirectory(prefix="quantc-") as home:
        # Without this file in its home, Ray's head asks the clouds' metadata services where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # Every process must find the same access token, whichever home it has.
        ensure_token_if_auth_enabled()
        if (tokens := Path.home() / ".ray").is_dir():
            shutil.copytree(tokens, Path(home, ".ray"))
        settings = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with (
            mock.patch.dict(os.environ, settings),
            # This process has read that variable already.
            mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        ):
            yield


@contextlib.contextmanager
def _connect(address: str | None) -> Iterator[None]:
    if address is None and ray.is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:
        # Workers get the package with libquantc in it, as the wheel lays it out.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="quantc-"))
        package = Path(folder, "quantc")
        shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__", LIBQUANTC))
        # The copy has the mode of an installation, which may be read-only.
        package.chmod(0o700)
        shutil.copyfile(load_api()._name, package / LIBQUANTC)
        workers: dict[str, Any] = {"py_modules": [str(package)]}
        if address is None:
            workers["env_vars"] = {"HOME": str(Path.home())}
            stack.enter_context(_staying_local())
        ray.init(address or "local", include_dashboard=False, runtime_env=workers)
        stack.callback(ray.shutdown)
        yield


def _list_processors() -> list[int]:
    """The number of CPUs on each live node."""
    return [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]


def _can_grow_to(threads: int) -> bool:
    """Whether the cluster has an autoscaler that may add a node with so many processors."""
    config = cluster_state.get_cluster_config()
    groups = config.node_group_configs if config else ()
    return any(each.max_count and each.resources.get("CPU", 0) >= threads for each in groups)


def _wait_for_capacity(threads: int) -> int:
    """Returns how many workers fit, once one does. A worker cannot span two nodes."""
    while not (count := sum(each // threads for each in _list_processors())):
        if (largest := max(_list_processors(), default=0)) >= threads:
            continue
        if largest and not _can_grow_to(threads):
            raise ValueError(f"threads is {threads}, but Ray's largest node has {largest} CPUs")
        lack = f"no node with {threads} CPUs" if largest else "no CPU"
        warnings.warn(f"the Ray cluster has {lack} yet; waiting for a node", stacklevel=4)
        # A task that waits for processors also asks the autoscaler for them.
        needed = threads if _can_grow_to(threads) else 1
        ray.get(ray.remote(num_cpus=needed)(lambda: None).remote())
    return count


class _Destination:
    """A job writes to a hidden folder beside it, so that readers never find a part of a result."""

    def __init__(self, location: str) -> None:
        (self._path,), self._files = _resolve_paths_and_filesystem(location)
        self._location = location
        self._check_is_absent()
        # Readers of Parquet skip a name that starts with an underscore.
        name = f"_quantc-unfinished-{uuid.uuid4().hex}"
        self._staging_path = str(PurePosixPath(self._path).with_name(name))
        self._staging = self._staging_path
        if "://" in location:
            parts = urllib.parse.urlsplit(location)
            path = str(PurePosixPath(parts.path).with_name(name))
            query = f"?{parts.query}" if parts.query else ""
            self._staging = f"{parts.scheme}://{parts.netloc}{path}{query}"

    def _check_is_absent(self) -> None:
        if self._files.get_file_info(self._path).type != pyarrow.fs.FileType.NotFound:
            raise ValueError(f"{self._location} already exists; remove it, or name a new folder")

    def _remove(self, path: str) -> None:
        with contextlib.suppress(OSError):
            self._files.delete_dir(path)

    def _publish(self) -> None:
        self._check_is_absent()
        if self._files.type_name == "local":
            self._files.move(self._staging_path, self._path)
            return
        # An object store cannot rename a folder.
        try:
            self._files.create_dir(self._path)
            for file in self._files.get_file_info(pyarrow.fs.FileSelector(self._staging_path)):
                self._files.move(file.path, str(PurePosixPath(self._path, file.base_name)))
        except BaseException:
            self._remove(self._path)
            raise

    @contextlib.contextmanager
    def staging(self) -> Iterator[str]:
        """Gives the place to write to. Its files become the destination if nothing is raised."""
        try:
            yield self._staging
            self._publish()
        finally:
            self._remove(self._staging_path)


def _run_pipeline(
    open_model: Callable[[], Compute],
    batches: _Batches,
    destination: str,
    workers: int | None,
    threads: int,
) -> None:
    capacity = _wait_for_capacity(threads)
    count = workers or capacity
    blocks = max(min(count, batches.count), batches.count // _BATCHES_PER_TASK)
    # The workers take every processor, so the light stages around them reserve none.
    ray.data.read_datasource(batches, override_num_blocks=blocks, num_cpus=0).map_batches(
        _Worker,
        fn_constructor_args=(open_model,),
        batch_format="pyarrow",
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=count),
        num_cpus=threads,
    ).write_parquet(destination, ray_remote_args={"num_cpus": 0})


def _absolute(location: str | os.PathLike[str]) -> str:
    """Makes a local path absolute, since workers have other current folders."""
    return str(location if "://" in str(location) else Path(location).absolute())


def infer(
    model: str | os.PathLike[str],
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    text: str | Sequence[str] = "text",
    prepare: Compute | None = None,
    finish: Callable[[Arrays, Arrays], Arrays] | None = None,
    batch_size: int = 32,
    address: str | None = None,
    workers: int | None = None,
    threads: int = 1,
) -> None:
    """Writes the rows of `source`, with a column for each result, to the new folder `destination`.

    `model` is a built folder or a compiled library, which is sent to the workers. A folder's model
    reads the column `text`, or a reranker two. For a library, `prepare(batch)` gives the inputs by
    name; without it they are the columns of those names. `finish(outputs, inputs)` gives the new
    columns; without it they are the outputs. A batch is `batch_size` consecutive rows of one row
    group. Without `address`, the Ray that this process has joined is used, or else a local one.
    """
    if min(batch_size, threads, 1 if workers is None else workers) < 1:
        raise ValueError("batch_size, workers and threads must be at least 1")
    path = Path(model)
    if is_built(path) and (prepare or finish or BuiltFolder.read(path).task == TaskKind.LIBRARY):
        path /= LIBRARY
    # Refuses a file that is no compiled model, before Ray starts.
    read_summary(path / LIBRARY if is_built(path) else path)
    batches = _Batches(_absolute(source), batch_size)
    content = TextColumns(path, text, batches.schema) if is_built(path) else path.read_bytes()
    # A local Ray ends first, so that no task still writes when a failed job's files are removed.
    with _Destination(_absolute(destination)).staging() as staging, _connect(address):
        shipped = ray.put(content)

        def open_model() -> Compute:
            received: TextColumns | bytes = ray.get(shipped)
            if isinstance(received, TextColumns):
                return received.open(threads)
            return _compute_with(_open_session(received, threads), prepare, finish)

        _run_pipeline(open_model, batches, staging, workers, threads)
