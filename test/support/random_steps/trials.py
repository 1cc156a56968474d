"""Plays a random script, and compares each row of logits with what its sequence gets alone."""

import functools

import numpy as np

from harness import ARM_CPUS, BIN, EMULATED, arm_runner, call, quantc

from .scripts import write_plain_script, write_random_script

ACTIONS = 60
THREADS = 1, 3


class Trials:
    """Keeps a subject's libraries in `folder`."""

    def __init__(self, subject, folder):
        self._subject, self._folder = subject, folder
        self._model = subject.write(folder)
        self._compile = functools.cache(self._compile)
        self._prepare = functools.lru_cache(maxsize=4)(self._prepare)

    def _compile(self, target):
        library = self._folder / f"{target}.so"
        flags = "--generate", "--context", self._subject.context, *self._subject.flags
        chosen = "--target", target, *["--emulate"] * (target in EMULATED)
        quantc("compile", self._model, *flags, *chosen, "-o", library)
        return library

    def _play(self, script, target, threads):
        player = [BIN / "play-steps"]
        if target in ARM_CPUS:
            player = arm_runner(ARM_CPUS[target], "play-steps")
        words, logits = self._folder / "script.npy", self._folder / "logits.bin"
        np.save(words, np.int64(script.words))
        call(*player, self._compile(target), threads, words, logits)
        return np.fromfile(logits, np.float32).reshape(len(script.rows), script.vocabulary)

    def _prepare(self, seed, actions):
        """Returns a script, and its logits as each sequence has them alone on this processor."""
        subject = self._subject
        sizes = subject.vocabulary, subject.context
        script = write_random_script(seed, *sizes, subject.has_encoder, actions)
        histories = [x.one_by_one() if subject.is_causal else x for x, _ in script.rows]
        plain = write_plain_script(subject.vocabulary, histories)
        logits = self._play(plain, "native", threads=1)
        # Equal bits would say little of logits that are NaN, or that ignore the tokens.
        assert np.isfinite(logits).all() and len(np.unique(logits, axis=0)) > len(logits) / 8
        alone = {history: row for (history, _), row in zip(plain.rows, logits, strict=True)}
        return script, np.stack([alone[history] for history in histories])

    def find_difference(self, seed, target="native", threads=THREADS, actions=ACTIONS):
        """Describes the first row of logits that has other bits than alone, if there is one."""
        script, expected = self._prepare(seed, actions)
        for count in threads:
            actual = self._play(script, target, count)
            (wrong,) = (actual.view(np.uint32) != expected.view(np.uint32)).any(axis=1).nonzero()
            if len(wrong):
                history, origin = script.rows[first := wrong[0]]
                return (
                    f"seed {seed} on {target} with {count} threads: {len(wrong)} of {len(actual)} "
                    f"rows differ, first row {first} by {abs(actual - expected)[first].max():.2g}, "
                    f"{origin}, after appends of {[len(each) for each in history.appends]}"
                )
        return None
