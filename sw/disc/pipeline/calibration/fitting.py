"""Fitting a forecast's weights to dense trajectories, from fixed seeds and conditions.

A batch of pictures goes through the real sampler and the method's own passes. At each step, it gets the
weights that bring it nearest to the dense batch's next latent. So the fit needs no knowledge of the sampler
or of what the model predicts, and each pass makes up for the forecasts before it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from disc import host
from disc.families import Condition
from disc.families.denoiser import Size
from disc.host.notices import DiscWarning, progress, warn
from disc.methods import Method, fast
from disc.methods.forecasting import Forecast, History, forecasts, running_steps
from disc.numbers.formats import Floats
from disc.operators import Graph, Linear, Step
from disc.pipeline.calibration.placing import Placing
from disc.pipeline.calibration.profiling import graph_for
from disc.pipeline.calibration.rounding import ROUNDING_VERSION
from disc.pipeline.calibration.steering import steering_weights
from disc.pipeline.calibration.stored import Arrays, stored
from disc.pipeline.calibration.trajectories import LARGE, SMALL, fixed_conditions, is_large, statistics
from disc.pipeline.drawing.branches import Branches
from disc.pipeline.drawing.sampling import Sampler
from disc.pipeline.models.loading import Model
from disc.quantisation import CALIBRATION_VERSION
from disc.reference.backend import FloatBackend

FIT_VERSION = 3
_VERSIONS = FIT_VERSION, ROUNDING_VERSION, CALIBRATION_VERSION
SEED = 0xF17_F17_F17
"""Of the batch's noise, and far from any seed that a picture is likely to have."""
PICTURES, LARGE_PICTURES = 8, 2
MOST_TOKENS = 4096
"""Of the batch, which has fewer pictures if they are large."""
WARNING_PSNR = 25

_MOST_PASSES = 16  # the latest, of those that a step weighs; it bounds the work of a long fit
_LATENT_RANGE = 4  # root mean squares: about what a picture spans from black to white
_MOST_PSNR = 100


class PoorForecast(DiscWarning):
    """A study that measures the PSNR itself has no use for this."""


@dataclass(frozen=True)
class Course:
    """How a picture is drawn, apart from its subject and its seed."""

    sampler: Sampler
    size: Size
    guidance: float
    """Between two branches; 1 if there is only one."""
    embedded_guidance: float | None = None


def forecast_for(model: Model, method: Method, course: Course, start: int = 0) -> Forecast | None:
    """For a branch that begins at step `start`; None if all its steps run. From the cache if it is there."""
    plan = method.plan(len(course.sampler.timesteps) - start)
    if not forecasts(plan):
        return None
    fitting = _Fitting(model, method, course, start)
    is_placed = method.recipe.step is fast.step

    def measure() -> Arrays:
        best = fast.choose(method.values, fitting) if is_placed else fitting.with_plan(plan)
        running = np.array(running_steps(best.plan))
        return {"running": running, "weights": best.weights, "psnr": np.array([best.expected_psnr])}

    found = stored("forecast", model, [*_VERSIONS, *fitting.identity, method.digest, plan, start], measure)
    running, psnr = found["running"].tolist(), found["psnr"].item()
    if psnr < WARNING_PSNR:
        cure = f"raise {fast.PASSES.key}" if is_placed else "forecast fewer steps"
        warn(
            f"the expected PSNR is only {psnr:.1f} dB against the dense picture, with {len(running)} of "
            f"{len(plan)} steps running the model; {cure}, or use another method",
            PoorForecast,
        )
    return Forecast(_plan(running, len(plan)) if is_placed else plan, found["weights"], psnr)


class _Fitting:
    """The `Trials` of one method. Nothing is drawn until one is asked for."""

    def __init__(self, model: Model, method: Method, course: Course, start: int, seed: int = SEED) -> None:
        self._model, self._method, self._course, self._start, self._seed = model, method, course, start, seed
        self._timesteps, large = course.sampler.timesteps, is_large(model)
        self.count = len(self._timesteps) - start
        self._size = model.denoiser.reduced(course.size, (LARGE if large else SMALL)["grid"] ** 2)
        fitting = MOST_TOKENS // model.denoiser.tokens(*self._size)
        self._pictures = LARGE_PICTURES if large else max(min(PICTURES, fitting), LARGE_PICTURES)
        self._prefers_usual: bool | None = None
        self._branch_count = 2 if course.guidance > 1 else 1
        guidances = [each and float(each) for each in (course.guidance, course.embedded_guidance)]
        self.identity = [seed, self._pictures, course.sampler.identity, self._size, *guidances]
        """All that the dense trajectories depend on, besides the model."""

    def with_passes(self, passes: int) -> Forecast:
        """`Placing` takes the sampler to be linear. If it does poorly, the usual places get a try."""
        usual = _plan(fast.usual_places(passes, self.count), self.count)
        if self._prefers_usual:
            return self.with_plan(usual)
        places = self._placing.best(passes, self._start)
        placed = self.with_plan(_plan([place - self._start for place in places], self.count))
        if self._prefers_usual is None and placed.expected_psnr < fast.LEAST_PSNR and placed.plan != usual:
            other = self.with_plan(usual)
            self._prefers_usual = other.expected_psnr > placed.expected_psnr
            return other if self._prefers_usual else placed
        return placed

    def on_other_pictures(self, forecast: Forecast) -> Forecast:
        other = _Fitting(self._model, self._method, self._course, self._start, self._seed + 1)
        return other.with_plan(forecast.plan, forecast.weights)

    def with_plan(self, plan: Sequence[Step], fitted: NDArray[np.float64] | None = None) -> Forecast:
        """Weights that are `fitted` already are only measured."""
        latents, outputs = self._dense
        passes = [step for step in plan if not step.forecast]
        weights = np.zeros((len(plan), 1 + 2 * len(passes))) if fitted is None else fitted
        histories = [History() for _ in range(self._pictures)]
        sampler = self._begun()
        for output in outputs[: self._start]:
            sampler.advance(output)
        graph = graph_for(self._model, self._method, self._size, sampler.steps)
        with (
            self._branches(graph, passes) as branches,
            progress(f"fitting {len(passes)} passes", len(passes), unit="pass") as bar,
        ):
            for index, (step, row) in enumerate(zip(plan, weights, strict=True), self._start):
                now = list(zip(histories, sampler.model_input, strict=True))
                if not step.forecast:
                    for (history, latent), output in zip(now, self._guided(branches, sampler), strict=True):
                        history.add(latent, output)
                    bar.update()
                if fitted is None:
                    terms = [history.terms(latent) for history, latent in now]
                    used = [0, *range(1, len(terms[0]))[-2 * _MOST_PASSES :]]
                    chosen = np.array([[own[at] for at in used] for own in terms])
                    row[used] = steering_weights(sampler, chosen, outputs[index], latents[index + 1])
                sampler.advance(np.stack([history.output(latent, row) for history, latent in now]))
        return Forecast(plan, weights, self._psnr(sampler.model_input, latents[-1]))

    @cached_property
    def _placing(self) -> Placing:
        latents, outputs = self._dense
        return Placing(latents, outputs[:, :, : self._model.denoiser.in_channels])

    @cached_property
    def _dense(self) -> tuple[Floats, Floats]:
        """Steps × pictures: the model's inputs followed by the finished latents, and the guided outputs."""
        found = stored("trajectories", self._model, self.identity, self._draw_dense)
        return found["latents"], found["outputs"]

    def _draw_dense(self) -> Arrays:
        sampler, count = self._begun(), len(self._timesteps)
        latents, outputs = [sampler.model_input], []
        host.check_memory(16 * count * latents[0].nbytes, f"fitting a forecast of {count:,} steps")
        with (
            self._branches(self._model.denoiser.graph, [Step()] * count) as branches,
            progress("drawing pictures to fit the forecast", count) as bar,
        ):
            for _ in range(count):
                outputs.append(self._guided(branches, sampler))
                sampler.advance(outputs[-1])
                latents.append(sampler.model_input)
                bar.update()
        return {"latents": np.stack(latents), "outputs": np.stack(outputs)}

    def _begun(self) -> Sampler:
        sampler = self._course.sampler.fork()
        sampler.begin(self._seed, (self._pictures, self._model.denoiser.in_channels, *self._size))
        return sampler

    def _branches(self, graph: Graph, plan: Sequence[Step]) -> Branches:
        if not graph.paper_groups:  # the same results, without the state
            body = (replace(op, differential=False) if isinstance(op, Linear) else op for op in graph.body)
            graph = replace(graph, body=tuple(body))
        backend = FloatBackend(graph, statistics=statistics(self._model) if graph.coarse else None)
        return Branches(self._model.denoiser, backend, self._conditions, self._size, plan)

    @cached_property
    def _conditions(self) -> list[Condition]:
        """Each picture's subject, and with guidance the null condition after it."""
        subjects, null = fixed_conditions(self._model)
        resolution, embedded = self._model.pixels(self._size), self._course.embedded_guidance
        return [
            replace(each, resolution=resolution, guidance=embedded)
            for index in range(self._pictures)
            for each in (subjects[index * len(subjects) // self._pictures], null)[: self._branch_count]
        ]

    def _guided(self, branches: Branches, sampler: Sampler) -> Floats:
        count, latents = self._branch_count, sampler.model_input.repeat(self._branch_count, 0)
        outputs = branches.forward(list(latents), [sampler.timestep] * len(latents))
        by_picture = (outputs[first : first + count] for first in range(0, len(outputs), count))
        return np.stack([sampler.combine(each, self._course.guidance) for each in by_picture])

    def _psnr(self, got: Floats, wanted: Floats) -> float:
        """A latent that a VAE would enlarge has no black and white, so its own size stands for them."""
        span = 2.0 if self._model.scale == 1 else _LATENT_RANGE * np.sqrt(np.square(wanted).mean())
        errors = np.square(got - wanted, dtype=np.float64).reshape(len(got), -1).mean(1) / span**2
        return float(np.mean(-10 * np.log10(np.maximum(errors, 10 ** (-_MOST_PSNR / 10)))))


def _plan(running: Collection[int], count: int) -> list[Step]:
    return [Step(forecast=index not in running) for index in range(count)]
