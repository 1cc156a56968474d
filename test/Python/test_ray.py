"""Batch inference, on a cluster of two nodes on this machine."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray.cluster_utils import Cluster

import harness
import quantc.ray
from onnx_text import save

# Each row depends on the others of its batch.
GRAPH = """(float[n,2,3] x) => (float[n,2,3] y) {
    q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero) }"""
ROWS, ROW_GROUP, BATCH = 700, 250, 8


@pytest.fixture
def library(tmp_path):
    harness.quantc("compile", save(tmp_path, GRAPH), "--target=x86-64", "-o", tmp_path / "model.so")
    return tmp_path / "model.so"


def test_a_killed_worker_changes_nothing(tmp_path, library):
    x = np.random.default_rng(0).standard_normal((ROWS, 2, 3), np.float32)
    column = pa.array(x.tolist(), pa.list_(pa.list_(pa.float32())))
    table = pa.table({"row": range(ROWS), "x": column})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=ROW_GROUP)
    marker = tmp_path / "killed"

    def finish(outputs, inputs):
        if (inputs["x"] == x[400]).all((1, 2)).any() and not marker.exists():
            marker.touch()
            os._exit(1)
        return outputs

    with quantc.ray._staying_local():
        cluster = Cluster()
        try:
            cluster.add_node(num_cpus=1, include_dashboard=False)
            cluster.add_node(num_cpus=1)
            paths = library, tmp_path / "in.parquet", tmp_path / "out"
            quantc.ray.infer(*paths, finish=finish, batch_size=BATCH, address=cluster.address)
        finally:
            cluster.shutdown()

    assert marker.exists()
    result, model = pq.read_table(tmp_path / "out").sort_by("row"), quantc.load(library)
    groups = np.split(x, range(ROW_GROUP, ROWS, ROW_GROUP))
    expected = [model(b) for g in groups for b in np.split(g, range(BATCH, len(g), BATCH))]
    assert result.select(["row", "x"]).to_pydict() == table.to_pydict()
    assert result["y"].to_pylist() == np.concatenate(expected).tolist()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [[[1.0]], [[1.0, 2.0]]]}, "column 'x' has lists of several lengths"),
        ({"x": [[[1.0]], None]}, "column 'x' has nulls"),
        ({"z": [1]}, "input 'x' is missing"),
        (
            {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 3), "f4")), "y": [1]},
            "already has a column 'y'",
        ),
    ],
)
def test_unfit_columns(library, columns, message):
    worker = quantc.ray._Worker(lambda: quantc.InferenceSession(library), None, None)
    with pytest.raises(ValueError, match=message):
        worker.extend(pa.table(columns))


def test_a_model_must_be_compiled(library, tmp_path):
    with pytest.raises(ValueError, match="is not a compiled model"):
        quantc.ray.infer(library.with_suffix(".onnx"), tmp_path, tmp_path / "out")
