"""The figures that a benchmark must reach."""

from common.measure import CPU_INFO, print_verdict

# Without VNNI a multiplication of bytes costs more, and leaves less to gain over a peer.
SHARE_OF_RATIOS = 1 if "vnni" in CPU_INFO else 2 / 3


class Targets:
    """Remembers whether any figure fell short."""

    def __init__(self) -> None:
        self._are_met = True

    def check(self, is_met: bool) -> str:
        """Returns a word to print."""
        self._are_met &= is_met
        return "ok" if is_met else "SHORT"

    def check_least(self, figure: float, least: float) -> str:
        return f"{figure:.2f}, needs {least:.2f}: {self.check(figure >= least)}"

    def finish(self) -> None:
        print_verdict(self._are_met)
        raise SystemExit(not self._are_met)
