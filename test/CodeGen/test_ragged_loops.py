"""`qc.ragged_loop`, whose steps several threads may do at once."""

import numpy as np
import pytest

from harness import Program, assert_same_bits, compiled, interpreted

# Looks up columns of a table, and multiplies them. It gives their running sums within each piece,
# which are joined along the second axis, and each piece's total, which are stacked.
MODEL = """
!ids = tensor<?xi64, #qc.dims<n>>
!rows = tensor<?x24xf32, #qc.dims<n>>
!columns = tensor<24x?xf32, #qc.dims<n>>
!joined = tensor<24x?xf32, #qc.dims<all>>
!stacked = tensor<?x1x24xf32, #qc.dims<bounds - 1>>
!offsets = tensor<?xi64, #qc.dims<bounds>>
func.func @main(%table: tensor<24x24xf32>, %ids: tensor<?xi64, #qc.dims<all>> {qc.name = "ids"},
                %offsets: !offsets) -> (!joined, !stacked) {
  %y:2 = qc.ragged_loop "i", "start", "n" in %offsets : !offsets to <all> -> !joined, !stacked {
    %own = qc.slice %ids axis 0 from <start> step 1 : tensor<?xi64, #qc.dims<all>> -> !ids
    %rows = qc.gather %table, %own axis 0 : tensor<24x24xf32>, !ids -> !rows
    %product = qc.dense %rows, %table : !rows, tensor<24x24xf32> -> !rows
    %sums = qc.running_sum %product axis 0 : !rows
    %columns = qc.transpose %sums [1, 0] : !rows -> !columns
    %total = qc.sum %rows axis 0 : !rows -> tensor<1x24xf32>
    qc.yield %columns, %total : !columns, tensor<1x24xf32>
  }
  return %y#0, %y#1 : !joined, !stacked
}"""
TABLE = np.float32(np.random.default_rng(0).integers(-3, 4, (24, 24)))


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    (path := tmp_path_factory.mktemp("ragged") / "model.mlir").write_text(MODEL)
    command = compiled(path).command
    on_threads = [Program([*command, f"--threads={count}"]) for count in (1, 2, 5)]
    return [interpreted(path), compiled(path, checked=True), *on_threads]


def make_inputs(lengths):
    offsets = np.cumsum([0, *lengths])
    return TABLE, np.random.default_rng(1).integers(24, size=offsets[-1]), offsets


# The threads share the dispatches of a long step, and do the short ones alone.
@pytest.mark.parametrize(
    "lengths", [[], [0, 0], [7], [3, 0, 9, 1, 0] * 20, [2, 9000, 0, 5, 40, 3]], ids=len
)
def test_parts_are_joined_and_stacked(programs, lengths):
    _, ids, offsets = inputs = make_inputs(lengths)
    joined = np.zeros((24, len(ids)), np.float32)
    stacked = np.zeros((len(lengths), 1, 24), np.float32)
    for step, length in enumerate(lengths):
        piece = slice(offsets[step], offsets[step] + length)
        joined[:, piece] = np.cumsum(TABLE[ids[piece]] @ TABLE.T, 0).T
        stacked[step] = TABLE[ids[piece]].sum(0)
    for program in programs:
        assert_same_bits(program(*inputs), [joined, stacked])


@pytest.mark.parametrize("offsets", [[], [1, 6], [0, 5], [0, 7, 6], [0, -1, 6]], ids=str)
def test_offsets_must_rise_from_zero_to_the_total(programs, offsets):
    for program in programs:
        refusal = program.refusal(TABLE, np.zeros(6, np.int64), np.int64(offsets))
        assert ("do not rise from 0 to the total" if offsets else "negative size") in refusal


def test_a_step_fails_the_run_on_any_thread(programs):
    table, ids, offsets = make_inputs([6] * 100)
    ids[-2] = 24
    for program in programs:
        assert "'ids'" in program.refusal(table, ids, offsets)
