"""What a user could do instead of a method. Baselines run in floats, which spares them the device's noise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from diffusers.schedulers.scheduling_dpmsolver_multistep import DPMSolverMultistepScheduler
from diffusers.schedulers.scheduling_unipc_multistep import UniPCMultistepScheduler

from disc.errors import UserError
from disc.methods import load_method, random_reuse
from disc.pipeline.drawing.pictures import Picture
from disc.pipeline.drawing.sampling import Sampler
from disc.reference.backend import FloatBackend
from disc_studies.tradeoffs import peer
from disc_studies.tradeoffs.candidates import Candidate, Drawn, Target, method_candidate
from disc_studies.tradeoffs.scenes import Tick

OWN_SAMPLER = "fewer steps"
SOLVER = "fewer steps, DPM-Solver++"
UNIPC = "fewer steps, UniPC"
RANDOM = "random tokens"
STEP_SHARES = (0.1, 0.15, 0.2, 0.3, 0.45, 0.65, 0.85)


def baselines(scene: Picture, target: Target) -> tuple[list[Candidate], list[str]]:
    """All but `random_tokens`, which needs CTR's result, and a notice for each kind that cannot run.

    A setting's values come cheapest first.
    """
    scheduler, notices = scene.model.scheduler, []
    samplers = {OWN_SAMPLER: scheduler}
    if hasattr(scheduler, "alphas_cumprod") or _flow_shift(scheduler):
        samplers |= {SOLVER: solver(scheduler), UNIPC: unipc(scheduler, unipc_order(scene))}
    else:
        notices.append(
            f"DPM-Solver++ and UniPC are left out: {type(scheduler).__name__} has no noise schedule"
        )
    found: list[Candidate] = []
    for series, sampler in samplers.items():
        candidates, refusals = step_ladder(scene, series, sampler, target)
        found += candidates
        notices += refusals
    if problem := peer.problem(scene):
        return found, [*notices, problem]
    return found + peer.candidates(scene, target), notices


def step_ladder(
    scene: Picture, series: str, scheduler: Any, target: Target
) -> tuple[list[Candidate], list[str]]:
    """The scheduler at ever more steps, and a notice for each count that it cannot take."""
    candidates, notices = [], []
    for steps in sorted({max(round(share * scene.request.steps), 1) for share in STEP_SHARES}):
        try:
            Sampler(replace(scene.model, scheduler=scheduler), scene.size, steps)
        except UserError as error:
            notices.append(f'"{series}" is left out at steps={steps}: {error}')
        else:
            candidates.append(fewer_steps(series, scheduler, steps, target))
    return candidates, notices


def solver(scheduler: Any) -> Any:
    """Second-order DPM-Solver++ on a scheduler's noise schedule."""
    return DPMSolverMultistepScheduler.from_config(
        scheduler.config, algorithm_type="dpmsolver++", solver_order=2, **_flow_options(scheduler)
    )


def unipc(scheduler: Any, order: int) -> Any:
    return UniPCMultistepScheduler.from_config(
        scheduler.config, solver_order=order, **_flow_options(scheduler)
    )


def unipc_order(scene: Picture) -> int:
    """As diffusers advises: 2 with guidance, and 3 without."""
    return 2 if len(scene.conditions) > 1 else 3


def _flow_options(scheduler: Any) -> dict[str, Any]:
    shift = _flow_shift(scheduler)
    return (
        {"use_flow_sigmas": True, "prediction_type": "flow_prediction", "flow_shift": shift} if shift else {}
    )


def _flow_shift(scheduler: Any) -> float | None:
    """Of a flow-matching sampler whose schedule does not depend on the picture's size."""
    return None if scheduler.config.get("use_dynamic_shifting") else scheduler.config.get("shift")


def fewer_steps(series: str, scheduler: Any, steps: int, target: Target) -> Candidate:
    def draw(scenes: Sequence[Picture], tick: Tick) -> Iterator[Drawn]:
        model = replace(scenes[0].model, scheduler=scheduler)
        backend = FloatBackend(model.denoiser.graph)
        for scene in scenes:
            picture = Picture(model, replace(scene.request, steps=steps), scene.conditions)
            yield Drawn(picture.run(backend, tick)[0], target.dense_cycles(picture))

    return Candidate(series, {"steps": steps}, "float", True, steps, draw)


def random_tokens(scene: Picture, reused: float, target: Target) -> Candidate:
    """CTR's schedule and caches, with this share of the tokens reused at random."""
    method = load_method("random", {random_reuse.REUSED.key: round(reused, 3)})
    return replace(method_candidate(scene, method, "float", target), series=RANDOM, is_baseline=True)
