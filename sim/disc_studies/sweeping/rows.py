"""A point's row, and the digests by which a stored row is known to be current."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from disc.config import KIB, PRESETS, Config, load_config
from disc.dram import IDEAL, load_dram
from disc.errors import UserError
from disc.methods import load_method
from disc_sim.physical.technology import default_technology, load_technology
from disc_studies.options import DEFAULT_CONFIG, DEFAULT_MODEL, DEFAULT_STEPS, memory_of, only
from disc_studies.provenance import describe_config, describe_device, digest, inputs_digest, source_digest
from disc_studies.sweeping.grid import Point, literal
from disc_studies.sweeping.table import BREAKDOWNS, FIGURES, Row, as_text, is_figure

_Options = Mapping[str, Any]

# These lists are part of the stored format. An option that is added later counts only when it is given.
_FIRST_OPTIONS = ("attention_sparsity", "bandwidth", "guidance", "height", "label", "mean_width")
_FIRST_OPTIONS += ("memory_latency", "model", "prompt", "prompt_embeds", "seed", "steps", "text_tokens")
_FIRST_OPTIONS += ("tokens_reused", "width")
_FIRST_FIELDS = ("lanes", "width", "vector_width", "bus_bits", "memory", "hash", "slack", "bursts")
_FIRST_FIELDS += ("sparse", "slicing", "sar", "cores", "ports", "scratchpad")
_FIRST_MEMORIES = {PRESETS["tiny"].memory: 40 * KIB}  # what a preset had then
SCENE_OPTIONS = (*_FIRST_OPTIONS, "trace", "frames", "free_traffic")
_CHECKED_DIGITS = 10  # a spreadsheet keeps 15


def scene_of(fixed: _Options) -> str:
    """What the user chose for all points. It leaves out the defaults, which a later release may change."""
    config, usual = load_config(fixed.get("config", DEFAULT_CONFIG)), asdict(Config())
    preset = [name for name, each in PRESETS.items() if each == config]
    changed = {key: value for key, value in asdict(config).items() if value != usual[key]}
    technology = load_technology(fixed.get("technology"))
    default = default_technology(technology.version)
    costs: dict[str, object] = dict(technology.values.items() - default.values.items())
    costs |= {} if technology.macros == default.macros else {"sram": technology.macros}
    dram = load_dram(fixed.get("dram", IDEAL))
    memory = [] if dram == IDEAL else [asdict(dram) | {"name": None}]
    return digest([only(fixed, SCENE_OPTIONS), preset[:1] or changed, costs, *memory])


def first_scenes_of(fixed: _Options) -> list[str]:
    """The same as the first tables may have it: those that have no column `check`."""
    if (
        only(fixed, SCENE_OPTIONS).keys() - set(_FIRST_OPTIONS)
        or load_dram(fixed.get("dram", IDEAL)) != IDEAL
    ):
        return []
    config = load_config(fixed.get("config", DEFAULT_CONFIG))
    technology = load_technology(fixed["technology"]) if "technology" in fixed else default_technology(1)
    options = {name: fixed.get(name) for name in _FIRST_OPTIONS} | {"command": "sweep", "settings": []}
    costs, scenes = f"name={technology.name!r}, values={technology.values}", []
    for memory in {config.memory, _FIRST_MEMORIES.get(config.memory, config.memory)}:
        values = asdict(config) | {"memory": memory}
        fields = ", ".join(f"{name}={values[name]!r}" for name in _FIRST_FIELDS)
        text = f"({sorted(options.items())}, Config({fields}), Technology({costs}))"
        scenes.append("s" + hashlib.sha256(text.encode()).hexdigest()[:12])
    return scenes


def described(fixed: _Options, point: Point) -> Row:
    """The columns that need no estimate. A point that is plainly illegal has its `error`."""
    row: Row = {key: as_text(literal(text)) for key, text in point.changes}
    row |= {"point": point.name, "method": as_text(point.method.name if point.method else "traced")}
    try:
        options = point.options(fixed)
        row |= describe_config(options["config"])
        method = point.method and load_method(point.method, dict(point.settings))
        if method:  # here, since a worker's warnings are not shown
            method.warn_of_other_use({"model": DEFAULT_MODEL, "steps": DEFAULT_STEPS} | options)
        values = method.values if method else {}
        row |= {**values, "settings": " ".join(f"{key}={value}" for key, value in values.items())}
        device = describe_device(options["config"], memory_of(options))
        inputs = [inputs_digest(options), device, method and method.digest]
    except UserError as error:
        return row | _error(error)
    return row | {"hardware_model": source_digest(), "inputs": digest([point.name, inputs])}


def evaluate(fixed: _Options, job: tuple[Point, Row]) -> Row:
    """The figures of a point that is so `described`, or its `error`."""
    from disc_studies.estimating import modelled  # torch, which a resumed sweep may never need

    point, expected = job
    if source_digest() != expected["hardware_model"]:
        raise UserError("a worker has another version of disc; install the same one everywhere")
    try:
        figures = modelled(point.options(fixed), point.method, spare_shares=True).figures
    except UserError as error:
        return _error(error)
    if described(fixed, point).get("inputs") != expected["inputs"]:
        raise UserError("an input changed during the sweep, or a worker has another copy of it; run it again")
    row = {name: figures[name] for name in FIGURES}
    for name in BREAKDOWNS:
        row |= {f"{name}.{part.lower().replace(' ', '_')}": each for part, each in figures[name].items()}
    return row | {"check": _check(expected | row)}


def staleness(stored: Row, current: Row | None) -> str | None:
    """Why a stored row's figures cannot be used, given how its point is `described` now."""
    if current is None:
        return "its method is not among --methods, or its name was edited"
    if stored.get("hardware_model") != source_digest():
        return "from another model of the hardware"
    if stored.get("inputs") != current.get("inputs"):
        return "its model, method or another input has changed"
    return None if stored.get("check") == _check(stored) else "its figures were rounded or edited"


def _check(row: Row) -> str:
    def rounded(value: Any) -> str:
        return value if isinstance(value, str) else f"{value:.{_CHECKED_DIGITS}g}"

    return digest([row["inputs"], {name: rounded(row[name]) for name in filter(is_figure, row)}])


def _error(error: UserError) -> Row:
    return {"error": as_text(" ".join(str(error).split()))}
