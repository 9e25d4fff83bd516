"""The sampler's loop, on the host."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from diffusers.schedulers.scheduling_ddpm import DDPMScheduler
from diffusers.schedulers.scheduling_ddpm_parallel import DDPMParallelScheduler

from disc.errors import UserError
from disc.families.denoiser import Size
from disc.numbers.formats import Floats
from disc.pipeline.models.loading import Model
from disc.pipeline.models.sources import first_line

Predict = Callable[[Floats, float], Sequence[Floats]]
"""From a latent and a timestep to the model's output: for the condition, then for the null one."""


class Sampler:
    """One picture's use of a model's scheduler, as its pipeline has it. The scheduler stays untouched."""

    model_input: Floats
    """Once begun, the batch of latents as the model takes it; after the last step, the finished batch."""

    def __init__(self, model: Model, size: Size, steps: int, eta: float = 0.0, /, **changes: Any) -> None:
        """`eta` is DDIM's share of fresh noise, and `changes` are to the scheduler's configuration."""
        scheduler, self._denoiser, self.steps, self._eta = model.scheduler, model.denoiser, steps, eta
        self._shape = (1, model.denoiser.in_channels, *size)
        self._kept = -1 if model.denoiser.ends_on_estimate(model.pipeline, steps) else 0
        learned = scheduler.config.get("variance_type") in ("learned", "learned_range")
        self._takes_variance = learned and isinstance(scheduler, DDPMScheduler | DDPMParallelScheduler)
        if learned and not self._takes_variance:
            changes["variance_type"] = None  # or DPM-Solver would keep three channels of any latent
        kind: Any = type(scheduler)
        self._name = kind.__name__
        with self._refusals():
            self.scheduler: Any = kind.from_config(scheduler.config, **changes)
            self.scheduler.set_timesteps(steps, **model.denoiser.schedule(scheduler.config, steps, size))
            self.timesteps: list[float] = self.scheduler.timesteps.tolist()
            """One for each forward pass. Some samplers take more of those than steps."""
            if not np.isfinite(self.timesteps).all():  # as in a lone step of Qwen-Image
                raise ValueError("its timesteps are not finite")
            self._step_options = inspect.signature(self.scheduler.step).parameters.keys() & {
                "generator",
                "eta",
            }

    def follow(self, other: Any) -> None:
        """Take the timesteps that a loop has set in a scheduler of the same kind, which may be its own."""
        for name in ("timesteps", "sigmas", "custom_timesteps"):
            if (value := getattr(other, name, None)) is not None:
                setattr(self.scheduler, name, value.cpu() if isinstance(value, torch.Tensor) else value)
        self.timesteps = torch.as_tensor(self.scheduler.timesteps).tolist()

    @property
    def identity(self) -> list[object]:
        """What its steps depend on, besides the scheduler's configuration."""
        sigmas = torch.as_tensor(getattr(self.scheduler, "sigmas", [])).tolist()
        return [self.steps, self.timesteps, sigmas, self._eta, self._kept]

    def run(self, predict: Predict, seed: int, guidance: float, passes: int | None = None) -> Floats:
        """The latent, as a batch of one, at the end or after so many `passes`."""
        self.begin(seed, self._shape)
        for _ in self.timesteps[:passes]:
            self.advance(self.combine(predict(self.model_input[0], self.timestep), guidance)[None])
        return self._latent.numpy()

    def begin(self, seed: int, shape: Size) -> None:
        self._generator, self._done = torch.Generator().manual_seed(seed), 0
        noise = torch.randn(shape, generator=self._generator)
        latent = noise * getattr(self.scheduler, "init_noise_sigma", 1.0)
        if hasattr(self.scheduler, "set_begin_index"):
            self.scheduler.set_begin_index(0)
        self._arrive(latent)

    @property
    def timestep(self) -> float:
        return float(self.timesteps[self._done])

    def advance(self, predictions: Floats) -> None:
        """Take a step, given each picture's output as `combine` gives it."""
        given = {"generator": self._generator, "eta": self._eta}
        arguments = torch.from_numpy(predictions), self.scheduler.timesteps[self._done], self._latent
        with self._refusals():
            options = {name: given[name] for name in self._step_options}
            latent = self.scheduler.step(*arguments, return_dict=False, **options)[self._kept].float()
        if not latent.isfinite().all():
            raise UserError(
                f"the latent is not finite after timestep {self.timestep:g}; lower the guidance, "
                "or check that the sampler suits the model and the step count"
            )
        self._done += 1
        self._arrive(latent)

    def trial(self, predictions: Floats) -> Floats:
        """The `model_input` that `advance` would lead to, with the same noise."""
        fork = self.fork()
        fork.advance(predictions)
        return fork.model_input

    def fork(self) -> "Sampler":
        """A copy that goes its own way from here."""
        return copy.deepcopy(self, {id(self._denoiser): self._denoiser})

    def _arrive(self, latent: torch.Tensor) -> None:
        self._latent = latent
        if self._done < len(self.timesteps) and hasattr(self.scheduler, "scale_model_input"):
            with self._refusals():
                latent = self.scheduler.scale_model_input(latent, self.scheduler.timesteps[self._done])
        self.model_input = latent.numpy()

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # also from the schedulers that are not for pictures
            raise UserError(
                f"{self._name} cannot take {self.steps} steps of a {self._denoiser.title} "
                f"({first_line(error)}); change the count, or the model's scheduler_config.json"
            ) from None

    def combine(self, outputs: Sequence[Floats], guidance: float) -> Floats:
        """Guidance acts on the mean alone. A learned variance is the conditional branch's."""
        channels = self._denoiser.in_channels
        mean, variance = outputs[0][:channels], outputs[0][channels:]
        if len(variance) not in (0, channels):
            raise UserError(
                f"the model turns {channels} channels into {len(outputs[0])}; it must keep or double them"
            )
        if len(outputs) > 1:
            mean = self._denoiser.guide(mean, outputs[1][:channels], guidance)
        if not self._takes_variance:
            return mean
        if not len(variance):
            raise UserError("the model predicts no variance; set the sampler's variance_type to fixed_small")
        return np.concatenate([mean, variance])
