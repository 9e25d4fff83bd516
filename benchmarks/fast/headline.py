"""`fast` on golden, in modelled cycles on `small`: against dense, and at equal PSNR against the best baseline
and against its own forecast with dense passes.

python benchmarks/fast/headline.py --model demo --steps 20 --rival-seeds 10
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import reporting
import subjects
from ablation import DENSE_PASSES, TARGET

from disc.methods import fast, load_method
from disc.methods.forecasting import running_steps
from disc.numbers.formats import Floats
from disc.pipeline.drawing.pictures import Picture
from disc_studies.tradeoffs import baselines
from disc_studies.tradeoffs.candidates import Candidate, method_candidate
from disc_studies.tradeoffs.points import Point, best_baseline, measure
from disc_studies.tradeoffs.scenes import reference

PSNR = "psnr_dense"
Measure = Callable[[Candidate], Point]


def compare(scenes: Sequence[Picture], rival_seeds: int) -> dict[str, object]:
    references, method = [reference(scene) for scene in scenes], load_method("fast")
    forecast = scenes[0].varied(method=method).forecast
    assert forecast, "with so few steps, every one runs"
    ours = _measuring(scenes, references)(method_candidate(scenes[0], method, "golden", TARGET))
    passes = len(running_steps(forecast.plan))
    row: dict[str, object] = {
        "Passes": passes,
        "Speed-up": fmean(map(TARGET.dense_cycles, scenes)) / ours["cycles"],
        "Expected PSNR, dB": forecast.expected_psnr,
        "PSNR, dB": ours[PSNR],
        "Least, dB": min(ours.by_seed[PSNR]),
    }
    if not rival_seeds:
        return row
    ours = replace(ours, by_seed={name: each[:rival_seeds] for name, each in ours.by_seed.items()})
    measured = _measuring(scenes[:rival_seeds], references)
    best = best_baseline(climb(_baselines(scenes[0]), measured, ours[PSNR]), PSNR, ours[PSNR])
    name, cycles = best or ("none but dense", fmean(map(TARGET.dense_cycles, scenes[:rival_seeds])))
    plain = best_baseline(_bracket(scenes[0], passes, measured, ours[PSNR]), PSNR, ours[PSNR])
    return row | {
        "Best baseline": name,
        "Its cycles over fast's": cycles / ours["cycles"],
        "Dense passes' cycles over fast's": plain and plain[1] / ours["cycles"],
    }


def _measuring(scenes: Sequence[Picture], references: Sequence[Floats]) -> Measure:
    def measured(candidate: Candidate) -> Point:
        point = measure(candidate, scenes, {"dense": references}).point
        decibels = " ".join(f"{each:.0f}" for each in point.by_seed[PSNR])
        figures = f"{point['cycles']:,.0f} cycles, {point[PSNR]:.1f} dB ({decibels})"
        print(f"{point.series} {point.options}: {figures}", flush=True)
        return point

    return measured


def _baselines(scene: Picture) -> list[Candidate]:
    """Those of the report, and UniPC of the order that the report leaves out."""
    candidates, notices = baselines.baselines(scene, TARGET)
    order = 5 - baselines.unipc_order(scene)
    series, other = f"{baselines.UNIPC} of order {order}", baselines.unipc(scene.model.scheduler, order)
    more, refusals = baselines.step_ladder(scene, series, other, TARGET)
    print(*notices, *refusals, sep="\n")
    return candidates + more


def climb(candidates: Sequence[Candidate], measured: Measure, quality: float) -> list[Point]:
    """Each setting from its cheapest value, until it reaches `quality` or costs more than one that does."""
    ladders: dict[tuple[str, ...], list[Candidate]] = {}
    for candidate in candidates:
        ladders.setdefault((candidate.series, *candidate.settings), []).append(candidate)
    points: list[Point] = []
    for ladder in ladders.values():
        for candidate in ladder:
            points.append(measured(candidate))
            best = best_baseline(points, PSNR, quality)
            if best and points[-1]["cycles"] >= best[1] * (1 - 1e-9):
                break
    return points


def _bracket(scene: Picture, passes: int, measured: Measure, quality: float) -> list[Point]:
    """The forecast with dense passes, at counts on both sides of `quality`."""

    def with_passes(count: int) -> Point:
        method = load_method(DENSE_PASSES, {fast.PASSES.key: count})
        candidate = method_candidate(scene, method, "golden", TARGET)
        return measured(replace(candidate, series="dense passes", is_baseline=True))

    points = [with_passes(passes)]
    is_above = points[0][PSNR] >= quality
    for count in range(passes - 1, 0, -1) if is_above else range(passes + 1, len(scene.timesteps)):
        points.append(with_passes(count))
        if (points[-1][PSNR] >= quality) != is_above:
            break
    return points


if __name__ == "__main__":
    parser = subjects.parser(__doc__, seeds=20)
    parser.add_argument("--rival-seeds", type=int, default=0, help="compare at equal PSNR on so many of them")
    options = parser.parse_args()
    row = compare(subjects.demo_scenes(options), options.rival_seeds)
    reporting.report({subjects.title(options): row}, options)
