"""Drawing one picture: the user's request, checked against the model, and then the steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from disc.errors import UserError
from disc.families import Condition
from disc.families.denoiser import Size
from disc.host.notices import progress, warn
from disc.methods import Method
from disc.methods.forecasting import Forecast, running
from disc.numbers.formats import Floats
from disc.operators import Graph, Step, limits
from disc.operators.backend import Backend, Observer
from disc.pipeline.calibration.fitting import Course, forecast_for
from disc.pipeline.calibration.profiling import graph_for
from disc.pipeline.calibration.texts import suited
from disc.pipeline.drawing.branches import Branches
from disc.pipeline.drawing.sampling import Sampler
from disc.pipeline.drawing.tally import Tally
from disc.pipeline.models.loading import Model
from disc.pipeline.models.prompts import read_embeddings


@dataclass(frozen=True, kw_only=True)
class Request:
    """None is the model's default. Sizes are in pixels."""

    method: Method
    steps: int
    seed: int = 0
    label: int | None = None
    prompt: str | None = None
    prompt_embeds: Path | None = None
    guidance: float | None = None
    height: int | None = None
    width: int | None = None
    frames: int | None = None


class Picture:
    """A request that the model can serve. Any refusal comes from the constructor, before the long work."""

    def __init__(
        self, model: Model, request: Request, conditions: Sequence[Condition] = (), *, drawn: bool = True
    ) -> None:
        """`conditions` are those of a picture of the same subject, and spare the text encoder.

        This machine needs room for it only if it will be `drawn`.
        """
        self.model, self.request = model, request
        denoiser, demo = model.denoiser, model.demo
        self.prompt = demo.prompt if request.prompt is None and demo else request.prompt
        usual = demo.guidance if demo else denoiser.default_guidance
        self.guidance: float = usual if request.guidance is None else request.guidance
        self.size = self._latent_size()
        """The latent's height and width; for a video, after its frames."""
        self.pixels = model.pixels(self.size)
        self.frames = (self.size[0] - 1) * model.frame_scale + 1 if denoiser.is_video else None
        tokens = denoiser.tokens(*self.size)
        self.timesteps = self.sampler().timesteps
        steps = running(request.method.plan(len(self.timesteps)))
        distilled = self.guidance if denoiser.embeds_guidance else None
        self.conditions = [
            replace(each, resolution=self.pixels, guidance=distilled)
            for each in conditions or self._conditions()
        ]
        """The subject, and with guidance the null condition."""
        graph = request.method.transform(denoiser.graph)
        if drawn:
            limits.check_room(graph, tokens)
        for condition in self.conditions:
            inputs = denoiser.inputs(condition, *self.size)
            limits.check_sizes(graph, tokens, inputs, steps, memory=None if drawn else 0)
        self.model = suited(model, self.conditions)

    @cached_property
    def graph(self) -> Graph:
        """The method's. With SAR, the first use profiles the model."""
        return graph_for(self.model, self.request.method, self.size, self.request.steps)

    @cached_property
    def forecast(self) -> Forecast | None:
        """None if every step runs the model. Otherwise the first use may have to fit it."""
        guidance = self.guidance if len(self.conditions) > 1 else 1.0
        course = Course(self.sampler(), self.size, guidance, self.conditions[0].guidance)
        return forecast_for(self.model, self.request.method, course)

    @cached_property
    def plan(self) -> Sequence[Step]:
        return self.forecast.plan if self.forecast else self.request.method.plan(len(self.timesteps))

    @property
    def shape(self) -> Size:
        return (self.model.denoiser.in_channels, *self.size)

    def describe(self) -> dict[str, Any]:
        request = self.request
        return {
            "model": self.model.name,
            "method": request.method.name,
            "settings": dict(request.method.values),
            "seed": request.seed,
            "steps": request.steps,
            "guidance": self.guidance,
            "height": self.pixels[0],
            "width": self.pixels[1],
        } | ({} if self.frames is None else {"frames": self.frames})

    def varied(self, **changes: Any) -> "Picture":
        """The same subject with another `method`, `steps` or `seed`."""
        return Picture(self.model, replace(self.request, **changes), self.conditions)

    def sampler(self) -> Sampler:
        return Sampler(self.model, self.size, self.request.steps)

    def branches(self, backend: Backend, observer: Observer | None = None) -> Branches:
        return Branches(
            self.model.denoiser, backend, self.conditions, self.size, self.plan, observer, self.forecast
        )

    def draw(self, backend: Backend, label: str) -> tuple[Floats, Tally]:
        """The final latent, as a batch of one, and what it took. `label` names the progress bar."""
        with progress(label, len(self.plan)) as bar:
            return self.run(backend, bar.update)

    def run(
        self, backend: Backend, after_step: Callable[[], object], observer: Observer | None = None
    ) -> tuple[Floats, Tally]:
        """`draw`, for a caller that shows the progress itself."""
        count = len(self.conditions)
        with self.branches(backend, observer) as branches:

            def predict(latent: Floats, timestep: float) -> list[Floats]:
                outputs = branches.forward([latent] * count, [timestep] * count)
                after_step()
                return outputs

            latent = self.sampler().run(predict, self.request.seed, self.guidance)
        return latent, branches.tally

    def _latent_size(self) -> Size:
        model, request = self.model, self.request
        *frames, height, width = model.default_size
        if request.frames is not None:
            if not frames:
                raise UserError(f"{model.name} draws still pictures; leave out --frames")
            frames = [self._latent_frames(request.frames)]
        height = height if request.height is None else self._latent_side("height", request.height, -2)
        width = width if request.width is None else self._latent_side("width", request.width, -1)
        return (*frames, height, width)

    def _latent_side(self, name: str, pixels: int, axis: int) -> int:
        unit = self.model.scale * self.model.denoiser.patch[axis]
        if pixels < unit or pixels % unit:
            below = max(pixels // unit, 1) * unit
            raise UserError(
                f"--{name} {pixels} is not a multiple of this model's patch, {unit} pixels; "
                f"try {below} or {below + unit}"
            )
        return pixels // self.model.scale

    def _latent_frames(self, frames: int) -> int:
        scale, patch = self.model.frame_scale, self.model.denoiser.patch[0]
        least, step = (patch - 1) * scale + 1, patch * scale
        if frames < least or (frames - least) % step:
            below = least + max(frames - least, 0) // step * step
            raise UserError(f"this model cannot draw --frames {frames}; try {below} or {below + step}")
        return (frames - 1) // scale + 1

    def _conditions(self) -> list[Condition]:
        model, request, denoiser = self.model, self.request, self.model.denoiser
        count = 2 if self.guidance > 1 and denoiser.guided_by_branch else 1
        if self.guidance > 1 and count == 1 and not denoiser.embeds_guidance:
            warn(f"{model.name} takes no guidance, so --guidance {self.guidance:g} has no effect")
        if denoiser.text_channels is None and (request.prompt is not None or request.prompt_embeds):
            raise UserError(f"{model.name} takes no text; choose a class with --label, or try demo-text")
        if denoiser.classes is not None:
            if not 0 <= (label := request.label or 0) < denoiser.classes:
                raise UserError(
                    f"{model.name} has no class {label}; give --label 0 to {denoiser.classes - 1}"
                )
            return [Condition(label), Condition(denoiser.classes)][:count]
        if request.label is not None:
            raise UserError(f"{model.name} has no classes; use --prompt or --prompt-embeds for --label")
        if denoiser.text_channels is None:
            return [Condition()] * count
        if request.prompt_embeds:
            return read_embeddings(request.prompt_embeds, denoiser, guided=count == 2)
        if model.text_encoder is None:
            raise UserError(f"{model.name} has no text_encoder/; give an encoded prompt with --prompt-embeds")
        if self.prompt is None:
            raise UserError(f"{model.name} draws from text; give --prompt or --prompt-embeds")
        try:
            return model.text_encoder.encode([self.prompt, denoiser.null_prompt][:count])
        finally:
            model.text_encoder.release()
