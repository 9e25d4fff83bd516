"""What each part of `fast` gives at the same count of passes, and two ideas that it leaves out.

All rows run on `float`, which has FMDQ's rounding and none of the device's other noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import reporting
import subjects
from second_branch import SecondBranch

from disc.config import load_config
from disc.device import DeviceOptions
from disc.methods import Recipe, fast, load_method
from disc.methods.forecasting import running_steps
from disc.pipeline.calibration.trajectories import statistics
from disc.pipeline.drawing.pictures import Picture
from disc.reference.backend import FloatBackend
from disc_sim.model import ModelledBackend
from disc_studies.tradeoffs.candidates import Target
from disc_studies.tradeoffs.quality import psnr
from disc_studies.tradeoffs.scenes import reference

TARGET = Target(load_config("small"), DeviceOptions())
DENSE_PASSES = replace(fast.RECIPE, transform=lambda values, graph: graph)


def ablations(scenes: Sequence[Picture]) -> reporting.Table:
    references, usual = [reference(scene) for scene in scenes], scenes[0].varied(method=load_method("fast"))
    passes = {fast.PASSES.key: len(running_steps(usual.plan))}

    def score(
        recipe: Recipe | str,
        kind: Callable[..., FloatBackend] = FloatBackend,
        step: float = fast.DEFAULT_STEP,
    ) -> dict[str, float]:
        method = load_method(recipe, passes | {fast.STEP.key: step})
        pictures = [scene.varied(method=method) for scene in scenes]
        graph = pictures[0].graph
        host = kind(graph, statistics=statistics(usual.model))
        drawn = [each.run(ModelledBackend(host, graph, TARGET.config), lambda: None) for each in pictures]
        cycles = fmean(tally.counters["cycles"] for _, tally in drawn)
        return {
            "Speed-up": fmean(map(TARGET.dense_cycles, scenes)) / cycles,
            "PSNR, dB": fmean(psnr(got[0], want) for (got, _), want in zip(drawn, references, strict=True)),
        }

    table = {
        "`fast`": score("fast"),
        "With dense passes": score(DENSE_PASSES),
        "With `fmdq.step` = 0.06": score("fast", step=0.06),
        "With one step for all layers": score(replace(fast.RECIPE, shares_rounding=False)),
        "With the passes at their usual places": score(
            replace(fast.RECIPE, step=lambda *given: fast.step(*given))
        ),
    }
    if len(usual.conditions) == 2:
        for name, changes in {
            "The second branch multiplies its difference from the first": {"multiplies": True},
            "It rounds that difference": {"rounds": True},
            "Both": {"multiplies": True, "rounds": True},
        }.items():
            table[name] = score("fast", partial(SecondBranch, **changes))
    return table


if __name__ == "__main__":
    options = subjects.parser(__doc__, seeds=20).parse_args()
    reporting.report(ablations(subjects.demo_scenes(options)), options)
