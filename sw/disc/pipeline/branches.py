"""A picture's guidance branches, or a batch's, going through a method's steps together."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from disc.backend import Backend, Branch, Observer, Pass
from disc.families import Condition, Denoiser
from disc.numbers.formats import Floats
from disc.operators import FORECAST, Step
from disc.pipeline.forecasting import Blend, Forecaster
from disc.pipeline.tally import Tally
from disc.pipeline.workers import Workers
from disc.work import Work


class Branches:
    """A branch for each condition, each with its own caches and masks. `observer` watches the first.

    A graph that ends in a `Forecast` needs a blend for each step.
    """

    def __init__(
        self,
        denoiser: Denoiser,
        backend: Backend,
        conditions: Sequence[Condition],
        size: tuple[int, int],
        plan: Sequence[Step],
        observer: Observer | None = None,
        blends: Sequence[Blend] = (),
    ) -> None:
        self._denoiser, self._conditions, self._size, self._plan = denoiser, conditions, size, plan
        self._concurrent = backend.concurrent and len(conditions) > 1
        self._tokens = denoiser.tokens(*size)
        self._blends, self._forecasters = blends, [Forecaster(denoiser) for _ in conditions]
        self._workers = Workers()
        self._branches: list[Branch] = []
        self._work: list[Work] = []
        self.steps_done = 0
        self.tally = Tally()
        with ExitStack() as opened:
            for index, condition in enumerate(conditions):
                inputs = denoiser.inputs(condition, *size)
                branch = backend.open(self._tokens, inputs, set(plan), None if index else observer)
                self._branches.append(opened.enter_context(closing(branch)))
                self._work.append(Work(denoiser.graph, self._tokens, inputs))
            self._opened = opened.pop_all()

    def forward(self, latents: Sequence[Floats], timesteps: Sequence[float]) -> list[Floats]:
        """Take the next step. Latents and results are channels x height x width, one for each branch."""
        denoiser, step = self._denoiser, self._plan[self.steps_done]
        blend = self._blends[self.steps_done] if self._blends else None
        jobs = []
        for index, (branch, latent, timestep) in enumerate(
            zip(self._branches, latents, timesteps, strict=True)
        ):
            vectors = denoiser.conditioning(timestep, self._conditions[index], *self._size)
            if blend:
                vectors[FORECAST] = self._forecasters[index].rows(blend, step)
            jobs.append(partial(branch.forward, denoiser.patchify(latent), vectors, step))
        passes: list[Pass] = self._workers.map(jobs) if self._concurrent else [job() for job in jobs]
        for work, done in zip(self._work, passes, strict=True):
            self.tally.add(work, self._tokens, step, done, self.steps_done)
        self.steps_done += 1
        outputs = [denoiser.unpatchify(done.output, *self._size) for done in passes]
        if not blend:
            return outputs
        each = zip(self._forecasters, latents, outputs, strict=True)
        return [forecaster.complete(blend, step, latent, output) for forecaster, latent, output in each]

    def close(self) -> None:
        self._workers.when_idle(self._opened.close)

    def __enter__(self) -> "Branches":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
