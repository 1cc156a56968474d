"""Tries the forms of a model from the fastest to the most exact, until one is near enough."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..compiler.errors import ArgumentError, CompileError
from ..compiler.program import Words
from .job import Agreement, Choice, Job


@dataclass(frozen=True)
class Candidate:
    """`prepare` does any quantizing, and returns a model's file with its flags for `compile`.

    An exact candidate rounds so little that a large difference must be a fault.
    """

    weights: str
    prepare: Callable[[], tuple[Path, Words]]
    is_exact: bool = False


def compile_library(job: Job, model: Path, flags: Words, target: str) -> None:
    job.run_compiler("compile", model, [*flags, f"--target={target}", "-o", job.library])


def choose_candidate(
    job: Job, candidates: Iterable[Candidate], check: Callable[[], Agreement]
) -> Choice:
    """Leaves the first candidate that is close in `job.library`, which is what `check` measures.

    Where the user has named the weights, the last candidate is kept even if it is not close. The
    report then says so. The same holds for a type of KV cache. That comes after the choice, so that
    its error neither hides a fault nor widens the weights.
    """
    last, refusal = None, None
    for candidate in candidates:
        job.say(f"compiling in {candidate.weights}")
        try:
            model, flags = candidate.prepare()
            # Each target gives the same bits, so the check runs on one that works here.
            compile_library(job, model, flags, "usable")
        except ArgumentError:
            raise
        except CompileError as error:
            last, refusal = None, error
            job.say(f"{candidate.weights} is refused: {str(error).splitlines()[0]}")
            continue
        job.say("checking against the float model")
        last = candidate, model, flags, check()
        if last[-1].is_close:
            break
        job.say(f"{candidate.weights} is too far from float: {last[-1].text}")
    if not last:
        raise refusal or CompileError(f"this model cannot be built in {job.options.weights}")
    candidate, model, flags, agreement = last
    if not agreement.is_close and (candidate.is_exact or not job.options.weights):
        raise CompileError(
            f"even in {candidate.weights} the result differs from PyTorch's ({agreement.text}), "
            "so nothing was written"
        )
    if kv_cache := job.options.kv_cache:
        job.say(f"compiling and checking with a KV cache of {kv_cache}")
        flags = [*flags, f"--kv-cache={kv_cache}"]
        compile_library(job, model, flags, "usable")
        agreement = check()
    if job.options.target not in ("native", "usable"):
        job.say(f"compiling for {job.options.target}")
        compile_library(job, model, flags, job.options.target)
    return Choice(candidate.weights, agreement)
