"""The forms of an encoder, from the fastest to the most exact."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiler.errors import CompileError
from ..compiler.program import Words
from .candidates import Candidate, choose_candidate, compile_library
from .exporting import Exported
from .job import Agreement, Choice, Job

SKIP_PADDING = "--padded-by=attention_mask"
# The quantizer fixes no range from fewer than 8 samples, and holds some out.
FEWEST_TO_CALIBRATE = 12

Feed = dict[str, NDArray[Any]]


@dataclass
class Ladder:
    """`check` measures `job.library`, on none of the inputs in `calibration`.

    It gives a figure "error", by which two forms are compared. `max_errors` are the limits that the
    quantizer gets, one after the other, if int8 is too far from float.
    """

    job: Job
    exported: Exported
    check: Callable[[], Agreement]
    calibration: Sequence[Feed] = ()
    max_errors: Sequence[float] = ()
    has_mask: bool = False
    # Whether the check's inputs are like those that the model will meet.
    has_real_inputs: bool = True

    def __post_init__(self) -> None:
        self._flags = ["--optional", SKIP_PADDING] * self.has_mask
        self._samples = self.job.scratch / "calibration"
        self._samples.mkdir(exist_ok=True)
        for number, feed in enumerate(self.calibration):
            np.savez(self._samples / f"{number}.npz", allow_pickle=False, **feed)
        self._is_calibrated = False

    def _quantize(self, name: str, *flags: str) -> tuple[Path, Words]:
        path = self.job.scratch / f"{name}.mlirbc"
        words: Words = [*self.exported.flags, *flags, "-o", path]
        self.job.run_compiler("quantize", self.exported.path, words)
        return path, self._flags

    def _measure(self, form: tuple[Path, Words]) -> float:
        compile_library(self.job, *form, "usable")
        return self.check().figures["error"]

    def _round(self, weights: str) -> tuple[Path, Words]:
        """Calibrates only if that is nearer to float than learning nothing from the samples."""
        own = ["--weights=int4"] * (weights == "int4")
        plain = self._quantize("plain", *own or ["--dynamic"])
        if not self.calibration:
            return plain
        self.job.say(f"calibrating on {len(self.calibration)} samples")
        try:
            calibrated = self._quantize("calibrated", *own, f"--calibration={self._samples}")
        except CompileError as error:
            self.job.say(f"calibration is refused: {str(error).splitlines()[0]}")
            return plain
        with_it, without = self._measure(calibrated), self._measure(plain)
        self._is_calibrated = with_it < without
        self.job.say(f"the error is {with_it:.4f} with calibration, and {without:.4f} without")
        return calibrated if self._is_calibrated else plain

    def _widen(self, max_error: float) -> tuple[Path, Words]:
        flags = [f"--calibration={self._samples}", f"--max-error={max_error}"]
        return self._quantize("widened", *flags, *["--dynamic"] * (not self._is_calibrated))

    def _keep_floats(self, *flags: str) -> tuple[Path, Words]:
        return self.exported.path, [*self.exported.flags, *flags, *self._flags]

    def _list_candidates(self) -> Iterator[Candidate]:
        asked = self.job.options.weights
        if asked == "int4":
            yield Candidate(asked, partial(self._round, asked))
        if asked == "int8" or (not asked and self.has_real_inputs):
            yield Candidate("int8", partial(self._round, "int8"))
        if not asked and self.calibration:
            for max_error in self.max_errors:
                yield Candidate("int8 and int16", partial(self._widen, max_error))
        if asked in (None, "int16"):
            yield Candidate("int16", partial(self._keep_floats, "--precision=int16"))
        if asked in (None, "float"):
            yield Candidate("float", self._keep_floats, is_exact=True)

    def climb(self) -> Choice:
        return choose_candidate(self.job, self._list_candidates(), self.check)
