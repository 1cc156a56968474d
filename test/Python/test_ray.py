"""Batch inference, on a cluster of two nodes on this machine."""

import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from ray.cluster_utils import Cluster
from ray.data.extensions import ArrowTensorArray, ArrowVariableShapedTensorArray

import harness
import quantc.ray
import tiny_encoders
from onnx_text import save
from quantc.tasks.text_columns import TextColumns

# Each row depends on the others of its batch.
GRAPH = """(float[n,2,3] x) => (float[n,2,3] y) {
    q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero) }"""
ROWS, ROW_GROUP, BATCH = 700, 250, 8


@pytest.fixture
def library(tmp_path):
    harness.quantc("compile", save(tmp_path, GRAPH), "--target=x86-64", "-o", tmp_path / "model.so")
    return tmp_path / "model.so"


def test_a_cluster_that_starts_empty_and_loses_a_worker(tmp_path, library, monkeypatch):
    """Starting a cluster is slow, so this one job also has the columns that are hard to write."""
    x = np.random.default_rng(0).standard_normal((ROWS, 2, 3), np.float32)
    (tmp_path / "in").mkdir()
    for part, rows in enumerate(np.split(np.arange(ROWS), [2 * ROW_GROUP])):
        columns = {"row": rows, "x": ArrowTensorArray.from_numpy(x[rows])}
        columns["padded"] = ArrowTensorArray.from_numpy(np.ones((len(rows), 2 + part)))
        if part:
            columns["late"] = rows
        pq.write_table(pa.table(columns), tmp_path / f"in/{part}.parquet", row_group_size=ROW_GROUP)
    marker = tmp_path / "killed"

    def finish(outputs, inputs):
        assert not (tmp_path / "out").exists()
        # The worker runs on the libquantc that it was sent.
        assert "/quantc/libquantc.so.0" in Path("/proc/self/maps").read_text()
        if (inputs["x"] == x[400]).all((1, 2)).any() and not marker.exists():
            marker.touch()
            os._exit(1)
        return outputs

    with quantc.ray._staying_local():
        cluster = Cluster()

        def add_processors(message, **options):
            assert "no CPU yet" in message
            cluster.add_node(num_cpus=2, wait=False)

        try:
            cluster.add_node(num_cpus=0, include_dashboard=False)
            monkeypatch.setattr(quantc.ray, "warnings", SimpleNamespace(warn=add_processors))
            paths = library, tmp_path / "in", tmp_path / "out"
            quantc.ray.infer(*paths, finish=finish, batch_size=BATCH, address=cluster.address)
            with pytest.raises(ValueError, match="threads is 3, but Ray's largest node has 2 CPUs"):
                quantc.ray.infer(*paths[:2], tmp_path / "no", threads=3, address=cluster.address)
        finally:
            cluster.shutdown()

    assert marker.exists()
    parts = [pq.read_table(path).to_pylist() for path in (tmp_path / "out").iterdir()]
    result = sorted((row for part in parts for row in part), key=lambda row: row["row"])
    model, groups = quantc.load(library), np.split(x, range(ROW_GROUP, ROWS, ROW_GROUP))
    expected = [model(b) for g in groups for b in np.split(g, range(BATCH, len(g), BATCH))]
    assert [row["row"] for row in result] == list(range(ROWS))
    np.testing.assert_array_equal([row["x"] for row in result], x)
    np.testing.assert_array_equal([row["y"] for row in result], np.concatenate(expected))
    assert [row["late"] for row in result] == [None] * 500 + list(range(500, ROWS))
    assert [row["padded"].tolist() for row in result] == [[1, 1]] * 500 + [[1, 1, 1]] * 200


@pytest.mark.parametrize("store", ["path", "file://", "objects"])
def test_a_result_appears_whole_or_not_at_all(tmp_path, store):
    def write(fails):
        destination = quantc.ray._Destination(f"{store * (store == 'file://')}{tmp_path}/out")
        if store == "objects":
            destination._files = pyarrow.fs.SubTreeFileSystem("/", pyarrow.fs.LocalFileSystem())
        with destination.staging() as staging:
            pq.write_to_dataset(pa.table({"a": [1]}), staging)
            assert not pq.read_table(tmp_path)
            if fails:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(fails=True)
    assert not list(tmp_path.iterdir())
    write(fails=False)
    with pytest.raises(ValueError, match="already exists; remove it, or name a new folder"):
        write(fails=False)
    assert [each.name for each in tmp_path.iterdir()] == ["out"]
    assert pq.read_table(tmp_path / "out").to_pydict() == {"a": [1]}


def test_files_with_different_columns(tmp_path):
    required = pa.schema([("a", pa.int8()), ("empty", pa.null()), pa.field("b", "i8", False)])
    tables = [
        pa.table([[1], [None], [2]], required).append_column("s", [[{"p": 3}]]),
        pa.table({"c": ["late"], "empty": [0.5], "a": [1000], "s": [{"p": 4, "q": 5}]}),
    ]
    for part, table in enumerate(tables):
        (tmp_path / f"part={part}").mkdir()
        pq.write_table(table, tmp_path / f"part={part}/rows.parquet")
    tasks = quantc.ray._Batches(str(tmp_path), BATCH).get_read_tasks()
    batches = [pickle.loads(block["batch"][0].as_py()) for task in tasks for block in task()]
    assert pa.concat_tables(batches).to_pydict() == {
        "a": [1, 1000],
        "empty": [None, 0.5],
        "b": [2, None],
        "s": [{"p": 3, "q": None}, {"p": 4, "q": 5}],
        "part": [0, 1],
        "c": [None, "late"],
    }


@pytest.mark.parametrize(
    "wrap",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray,
        ArrowTensorArray.from_numpy,
        ArrowVariableShapedTensorArray.from_numpy,
        lambda x: pa.array(x.tolist(), pa.list_(pa.list_(pa.float32()))),
    ],
    ids=["arrow", "ray", "ray-variable", "lists"],
)
def test_forms_of_a_tensor_column(tmp_path, library, wrap):
    x = np.arange(30, dtype=np.float32).reshape(5, 2, 3)
    pq.write_table(pa.table({"x": wrap(x)}), tmp_path / "in.parquet")
    (task,) = quantc.ray._Batches(str(tmp_path / "in.parquet"), 3).get_read_tasks()
    worker = quantc.ray._Worker(lambda: quantc.ray._compute_with(quantc.InferenceSession(library)))
    results = [table["y"].to_pylist() for block in task() for table in worker(block)]
    assert results == [quantc.load(library)(batch).tolist() for batch in (x[:3], x[3:])]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [[[1.0]], [[1.0, 2.0]]]}, "column 'x' has lists of several lengths"),
        ({"x": [[[1.0]], None]}, "column 'x' has nulls"),
        (
            {"x": ArrowVariableShapedTensorArray.from_numpy([np.ones((1, 3)), np.ones((2, 3))])},
            "column 'x' has tensors of several shapes",
        ),
        ({"z": [1]}, "input 'x' is missing"),
        (
            {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 3), "f4")), "y": [1]},
            "already has a column 'y'",
        ),
    ],
)
def test_unfit_columns(library, columns, message):
    worker = quantc.ray._Worker(lambda: quantc.ray._compute_with(quantc.InferenceSession(library)))
    with pytest.raises(ValueError, match=message):
        worker.extend(pa.table(columns))


def test_a_built_folder_takes_columns_of_text(tmp_path):
    model = tiny_encoders.build(tiny_encoders.write_reranker(tmp_path / "tiny"), weights="float")
    questions = pa.array(["a cat", "a cat"]).dictionary_encode()
    batch = pa.table({"q": questions, "p": ["the dog", ""], "n": [1, 2], "gap": ["a", None]})
    shipped = pickle.loads(pickle.dumps(TextColumns(model.folder, ["q", "p"], batch.schema)))
    scores = quantc.ray._Worker(lambda: shipped.open(1)).extend(batch)["score"].to_pylist()
    assert scores == model.predict([("a cat", "the dog"), ("a cat", "")]).tolist()
    for columns, cause in [
        ("text", "no column 'text'"),
        (["q", "n"], "holds int64"),
        (["q", "p", "q"], "one column or"),
        (["q", "gap"], "has nulls"),
    ]:
        with pytest.raises(ValueError, match=cause):
            TextColumns(model.folder, columns, batch.schema).open(1)(batch)


def test_a_model_must_be_compiled(library, tmp_path):
    with pytest.raises(ValueError, match="is not a compiled model"):
        quantc.ray.infer(library.with_suffix(".onnx"), tmp_path, tmp_path / "out")
