"""What a run took, summed over its steps and branches."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from disc.backend import Pass
from disc.operators import Step
from disc.pipeline.notices import warn
from disc.work import Work

REPORT_VERSION = 1


@dataclass
class Tally:
    macs_dense: int = 0
    macs_executed: int = 0
    tokens_offered: int = 0
    tokens_reused: int = 0
    pairs_offered: int = 0
    pairs_kept: int = 0
    saturations: int = 0
    counters: Counter[str] = field(default_factory=Counter)

    def add(self, work: Work, tokens: int, step: Step, done: Pass, *, first: bool) -> None:
        """Count a pass. A branch's `first` one includes its set-up."""
        self.macs_dense += work.dense + first * work.setup
        self.macs_executed += work.executed(step, done) + first * work.setup
        if step.tokens == "reuse":
            self.tokens_offered += tokens
            self.tokens_reused += tokens - done.tokens_computed
        if step.attention == "masked":
            self.pairs_offered += work.maskable_pairs(done.tokens_computed)
            self.pairs_kept += done.pairs_kept
        self.saturations += done.saturations
        self.counters.update(done.counters)

    def warn_of_saturations(self) -> None:
        if self.saturations:
            warn(
                f"{self.saturations:,} saturations: values far beyond the calibration's range were clipped; "
                "`disc compare --backends float golden` shows which layers suffer"
            )

    def figures(self, multipliers: int) -> dict[str, Any]:
        """The keys of docs/commands.md. Those about time appear only if a device counted cycles."""
        figures: dict[str, Any] = {
            "version": REPORT_VERSION,
            "macs_dense": int(self.macs_dense),
            "macs_executed": int(self.macs_executed),
            "tokens_reused": _share(self.tokens_reused, self.tokens_offered),
            "attention_sparsity": _share(self.pairs_offered - self.pairs_kept, self.pairs_offered),
            "saturations": int(self.saturations),
        }
        if cycles := int(self.counters["cycles"]):
            figures |= {
                "cycles": cycles,
                "peak_macs_per_cycle": multipliers,
                "utilisation": _share(self.macs_executed, multipliers * cycles),
                "dram_bytes": int(self.counters["read_bytes"] + self.counters["written_bytes"]),
                "counters": {name: int(count) for name, count in self.counters.items()},
            }
        return figures


def _share(part: int, whole: int) -> float:
    return float(part / whole) if whole else 0.0
