"""A picture's guidance branches, or a batch's, going through a method's steps together."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial

from disc.families import Condition, Denoiser
from disc.methods.forecasting import Forecast, History, running
from disc.numbers.formats import Floats
from disc.operators import Step
from disc.operators.backend import Backend, Group, Observer, Pairing, Pass, Single, Turn, in_groups
from disc.operators.work import Work
from disc.pipeline.drawing.tally import Tally
from disc.pipeline.drawing.workers import Workers


class Branches:
    """A branch for each condition, each with its own caches and masks. `observer` watches the first."""

    def __init__(
        self,
        denoiser: Denoiser,
        backend: Backend,
        conditions: Sequence[Condition],
        size: tuple[int, ...],
        plan: Sequence[Step],
        observer: Observer | None = None,
        forecast: Forecast | None = None,
    ) -> None:
        """A `plan` with forecast steps needs its `forecast`."""
        self._denoiser, self._conditions, self._size, self._plan = denoiser, conditions, size, plan
        pairing = backend if isinstance(backend, Pairing) else None
        self._tokens = denoiser.tokens(*size)
        inputs = [denoiser.inputs(condition, *size) for condition in conditions]
        self._members = in_groups(
            len(inputs), lambda: bool(pairing and pairing.pairs(self._tokens, inputs[0]))
        )
        self._concurrent = backend.concurrent and len(self._members) > 1
        self._forecast, self._histories = forecast, [History() for _ in conditions]
        self._workers = Workers()
        self._groups: list[Group] = []
        self._work = [Work(denoiser.graph, self._tokens, each) for each in inputs]
        self.steps_done = 0
        self.tally, self._steps_before = Tally(), 0
        self._live = list(range(len(conditions)))
        with ExitStack() as opened:
            for members in self._members:
                own, watcher = [inputs[index] for index in members], None if members[0] else observer
                if pairing:
                    group = pairing.open_group(self._tokens, own, running(plan), watcher)
                else:
                    group = Single(backend.open(self._tokens, own[0], running(plan), watcher))
                self._groups.append(opened.enter_context(closing(group)))
            self._opened = opened.pop_all()

    def count_in(self, tally: Tally, steps_before: int) -> None:
        """Add to the tally of a picture that has had so many steps before these branches' first."""
        self.tally, self._steps_before = tally, steps_before

    def keep(self, chosen: Sequence[int]) -> None:
        """End all but these of the branches that are left."""
        self._live = [self._live[index] for index in chosen]

    def forward(self, latents: Sequence[Floats], timesteps: Sequence[float]) -> list[Floats]:
        """Take the next step, with a latent for each branch, and give each one's output."""
        index, step = self.steps_done, self._plan[self.steps_done]
        outputs = [] if step.forecast else self._pass(latents, timesteps, step)
        self.steps_done += 1
        if self._forecast is None:
            return outputs
        histories = [self._histories[branch] for branch in self._live]
        for history, latent, output in zip(histories, latents, outputs, strict=False):
            history.add(latent, output)
        self.tally.expected_psnr = min(self._forecast.expected_psnr, self.tally.expected_psnr or math.inf)
        for branch, history, latent in zip(self._live, histories, latents, strict=True):
            macs = len(history.terms(latent)) * latent.size
            self.tally.add_forecast(self._work[branch], step, macs, self._steps_before + index)
        weights = self._forecast.weights[index]
        return [history.output(latent, weights) for history, latent in zip(histories, latents, strict=True)]

    def _pass(self, latents: Sequence[Floats], timesteps: Sequence[float], step: Step) -> list[Floats]:
        denoiser, turns = self._denoiser, {}
        for branch, latent, timestep in zip(self._live, latents, timesteps, strict=True):
            vectors = denoiser.conditioning(timestep, self._conditions[branch], *self._size)
            turns[branch] = denoiser.patchify(latent), vectors
        passes, outputs = self._run(turns, step), []
        for branch in self._live:
            done = passes.pop(branch)
            self.tally.add(self._work[branch], self._tokens, step, done, self.steps_done, self._steps_before)
            outputs.append(denoiser.unpatchify(done.output, *self._size))
        for idle in passes.values():
            self.tally.counters.update(idle.counters)
        return outputs

    def _run(self, turns: Mapping[int, Turn], step: Step) -> dict[int, Pass]:
        """A pair runs as one program, so a branch that has ended repeats its partner's turn."""
        jobs, started = [], []
        for group, members in zip(self._groups, self._members, strict=True):
            if own := [turns[branch] for branch in members if branch in turns]:
                jobs.append(partial(group.forward, own if len(own) == len(members) else own * 2, step))
                started += members
        results = self._workers.start(jobs)() if self._concurrent else [job() for job in jobs]
        return dict(zip(started, (done for group in results for done in group), strict=True))

    def close(self) -> None:
        self._workers.close(self._opened.close)

    def __enter__(self) -> "Branches":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
