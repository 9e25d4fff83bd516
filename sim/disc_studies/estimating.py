"""A picture's modelled cycles, traffic, energy and area."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from disc.config import Config, load_config
from disc.errors import UserError
from disc.families.builder import TEXT
from disc.host.notices import warn
from disc.methods import METHODS, Method, fast, load_method
from disc.methods.forecasting import running_steps
from disc.operators import SAR_MODES, Linear
from disc.pipeline.drawing.backends import Backends
from disc.pipeline.drawing.pictures import Picture, Request
from disc.pipeline.drawing.tally import Tally
from disc.pipeline.models.loading import Model, load_model
from disc.traces.format import read_trace
from disc_sim.model import ModelledBackend, pictures, shapes
from disc_sim.model.events import EVENTS
from disc_sim.model.pictures import Workload
from disc_sim.model.traced import traced
from disc_sim.physical import load_technology, physical_figures
from disc_studies.options import (
    DEFAULT_CONFIG,
    DEFAULT_MODEL,
    DEFAULT_STEPS,
    REQUEST,
    SHARES,
    EstimateOptions,
    MethodChoice,
    checked,
    flag,
    memory_of,
    only,
)
from disc_studies.provenance import describe_device, describe_picture
from disc_studies.slowdown import warn_if_slower

_Options = Mapping[str, Any]


class _Modelled(NamedTuple):
    tally: Tally
    described: dict[str, Any]
    """The request, and its `sparsity_from`."""
    workload: Workload
    model: Model


@dataclass(frozen=True)
class Estimate:
    """One picture on one device. Every figure is modelled."""

    cycles: int
    seconds: float
    joules: float
    watts: float
    area_mm2: float
    utilisation: float
    dram_bytes: int
    cycles_by_cause: dict[str, float]
    joules_by_unit: dict[str, float]
    area_mm2_by_unit: dict[str, float]
    bytes_by_kind: dict[str, int]
    profile: list[dict[str, Any]] = field(repr=False)
    figures: dict[str, Any] = field(repr=False)
    """These and the rest, as `disc estimate --json` writes them."""


def estimate(
    model: str | Path | None = None,
    *,
    method: MethodChoice | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[EstimateOptions],
) -> Estimate:
    """Predict a picture's figures without simulating it.

    `model` is a whole model, a transformer's configuration, or a named shape. The sparsity is that of the
    `trace`, or the shares that are stated, or else a golden run's. An option without effect is refused.
    """
    given = checked(options, EstimateOptions, model=model) | ({"settings": settings} if settings else {})
    found = modelled(given, None if method is None else load_method(method), against_dense=True)
    if "mean_width" in given and "mean_width" not in found.figures:
        warn("--mean-width has no effect: on this configuration, no layer gains from running on differences")
    return found


def modelled(
    options: _Options, method: Method | None, spare_shares: bool = False, against_dense: bool = False
) -> Estimate:
    """`estimate` on checked options. With `spare_shares`, those that the method does not need are dropped."""
    config = load_config(options.get("config", DEFAULT_CONFIG))
    technology = load_technology(options.get("technology")).beside(memory_of(options).memory)
    if "trace" in options:
        tally, described, workload, model = _from_trace(options, config, method)
    else:
        method = load_method(method or "dense", options.get("settings"))
        tally, described, workload, model = _from_model(options, config, method, spare_shares)
    if against_dense:
        warn_if_slower(described["method"], tally, workload, model.denoiser.graph, config, memory_of(options))
    figures: dict[str, Any] = tally.figures(config.multipliers) | described | {"modelled": True}
    figures["free_traffic"] = options.get("free_traffic", [])
    figures |= describe_device(config, memory_of(options)) | physical_figures(tally, config, technology)
    figures["events"] = {name: tally.counters[name] for name in EVENTS}
    del figures["counters"]["saturations"]
    if described["sparsity_from"] != "golden":
        del figures["saturations"], figures["seed"]
    tally.warn_of_saturations()
    return Estimate(**only(figures, (each.name for each in fields(Estimate))), figures=figures)


def shape_workload(name: str, method: Method, options: _Options) -> Workload:
    """The graph and the steps of a picture, for a model whose weights are not read."""
    model = shapes.load_shape(name, options.get("text_tokens"))
    return _workload(model, Request(method=method, **only(options, REQUEST)), is_shape=True)[0]


def _from_model(options: _Options, config: Config, method: Method, spare_shares: bool) -> _Modelled:
    name, memory = options.get("model", DEFAULT_MODEL), memory_of(options)
    request = Request(method=method, **only({"steps": DEFAULT_STEPS, **options}, REQUEST))
    is_shape = shapes.is_shape(name)
    if is_shape:
        _refuse(options, ("seed", "label", "prompt"), f"needs weights, and {name} is only a shape")
        if "prompt_embeds" in options:
            _refuse(options, ["text_tokens"], "conflicts with --prompt-embeds, which has its own length")
        model = shapes.load_shape(name, options.get("text_tokens"))
        if not model.text_encoder:
            _refuse(options, ["text_tokens"], f"does not apply: {name} takes no text")
    else:
        _refuse(options, ["text_tokens"], "is for shapes; a whole model takes its prompt's length")
        model = load_model(name)
    workload, described = _workload(model, request, is_shape)
    method.warn_of_other_use(described)
    needed, count = _needed_shares(workload), len(workload.plan)
    if not spare_shares:
        unused = f"does not apply to method {method.name} in {count} step{'s' * (count > 1)}"
        _refuse(options, (each for each in SHARES if each not in needed), unused)
    shares = only(options, needed)

    if needed and not shares and not is_shape:
        picture = Picture(model, request)
        backends = Backends(picture.model, picture.graph, config, memory)
        described |= backends.calibration.figures()
        if fast.PASSES.key in described["settings"]:  # the fit chooses the default
            described["settings"][fast.PASSES.key] = len(running_steps(picture.plan))
        backend = ModelledBackend(backends.make("golden"), picture.graph, config, memory, watching=True)
        tally = picture.draw(backend, "golden")[1]
        return _Modelled(tally, described | {"sparsity_from": "golden"}, workload, model)
    if shares:
        _refuse(options, ("seed", "label"), "changes nothing once the sparsity is stated")
        described["label"] = None
    idle = _idle_settings(options, method)
    if missing := [each for each in needed if each not in shares and each != "mean_width"]:
        other = "or a --trace" if is_shape else "or state nothing, for a golden run"
        wanted = " and ".join(f"{flag(each)} SHARE" for each in missing)
        raise UserError(f"method {method.name} skips work that depends on the data; give {wanted}, {other}")
    described |= {
        "settings": {key: value for key, value in described["settings"].items() if key not in idle},
        "stated": shares,
        "sparsity_from": "stated" if needed else "none",
    }
    return _Modelled(
        pictures.tally(*pictures.stated(workload, **shares), config, memory), described, workload, model
    )


def _from_trace(options: _Options, config: Config, own: Method | None) -> _Modelled:
    conflict = "conflicts with --trace, which fixes the picture and its sparsity"
    _refuse(options, ("settings", "text_tokens", *REQUEST, *SHARES), conflict)
    trace = read_trace(options["trace"])
    run, text = trace.run, trace.blocks[0].inputs.get(TEXT)
    if run["method"] in METHODS and own:
        raise UserError(f"--method {conflict}; drop it")
    if run["method"] not in METHODS and not own:  # a trace is data, so the code that it names is not run
        raise UserError(f"the trace was captured with {run['method']}; give that file with --method")
    sizes = only(run, ("steps", "guidance", "height", "width", "frames"))
    request = Request(method=load_method(own or run["method"], run["settings"]), **sizes)
    try:
        model = shapes.load_shape(options.get("model", run["model"]), None if text is None else len(text))
    except UserError as error:
        if "model" in options:
            raise
        raise UserError(
            f"the trace's model is not here ({error}). Give --model a shape or a config.json"
        ) from None
    workload, described = _workload(model, request, is_shape=True)
    if text is None and (joined := len(trace.blocks[0].visits[0].entering) - workload.tokens) > 0:
        # A block of one joined stream shows the text only as rows after the image's.
        workload, described = _workload(shapes.load_shape(model.name, joined), request, is_shape=True)
    if own and tuple(workload.plan) != tuple(trace.plan):
        raise UserError(f"{own.name} does not take the trace's steps; capture the trace again")
    described |= {"trace": str(options["trace"]), "sparsity_from": "trace"}
    return _Modelled(traced(workload, trace, config, memory_of(options)), described, workload, model)


def _workload(model: Model, request: Request, is_shape: bool) -> tuple[Workload, dict[str, Any]]:
    method = request.method
    if not method.recipe.on_device:
        raise UserError(f"the device cannot run method {method.name}; estimate ctr with --tokens-reused")
    if is_shape and model.text_encoder:
        request = replace(request, prompt="")
    picture = Picture(model, request, drawn=False)
    graph, plan = method.transform(model.denoiser.graph), method.plan(len(picture.timesteps))
    tokens = model.denoiser.tokens(*picture.size)
    branches = [model.denoiser.inputs(condition, *picture.size) for condition in picture.conditions]
    described = describe_picture(picture)
    if is_shape:
        text = None if request.prompt_embeds else picture.conditions[0].text
        described |= {"label": None, "prompt": None, "text_tokens": None if text is None else len(text)}
    return Workload(graph, tokens, branches, plan), described


def _idle_settings(options: _Options, method: Method) -> list[str]:
    """Without a run, those that act only through the data have no effect."""
    idle = [setting.key for setting in method.recipe.settings if setting.acts_on_data]
    given = load_method(replace(method, values={}), options.get("settings")).values
    for key in (each for each in idle if each in given):
        raise UserError(f"--set {key} acts only in a golden run, and here none is made; drop it")
    if stored := [key for key in idle if key in method.values]:
        warn(f"no golden run is made, so the method file's {', '.join(stored)} will have no effect")
    return idle


def _needed_shares(workload: Workload) -> list[str]:
    needed = (
        any(step.tokens == "reuse" for step in workload.plan),
        any(step.attention in ("masked", *SAR_MODES) for step in workload.plan),
        any(isinstance(op, Linear) and op.differential for op in workload.graph.body),
    )
    return [name for name, is_needed in zip(SHARES, needed, strict=True) if is_needed]


def _refuse(options: _Options, names: Iterable[str], reason: str) -> None:
    for name in only(options, names):
        raise UserError(f"{flag(name)} {reason}; drop it")
