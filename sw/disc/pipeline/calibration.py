"""Calibration on first use: short trajectories in floats from fixed inputs, cached by content."""

import hashlib
import math
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from tqdm import tqdm

from disc.cache import cache_folder
from disc.families import Condition, Denoiser
from disc.float_backend import FloatBackend
from disc.numbers.formats import Floats
from disc.operators import Step
from disc.pipeline.branches import Branches
from disc.pipeline.digests import describe, digest_arrays, digest_module
from disc.pipeline.loading import Model
from disc.pipeline.notices import progress, warn
from disc.pipeline.sampling import Sampler
from disc.quantisation import CALIBRATION_VERSION, Sample, Statistics, calibrate
from disc.work import Work

RECIPE_VERSION = 1
"""Changes with the choice of samples below."""

LARGE_WEIGHTS = 20_000_000
"""A model with more weights in its linear layers is large: it gets fewer and smaller pictures."""
SMALL = {"pictures": 4, "steps": 6, "grid": 32}
LARGE = {"pictures": 1, "steps": 4, "grid": 16}
LABELS = 10
SEEDED_TEXT_TOKENS = (24, 4, 48, 12)


def statistics(model: Model) -> Statistics:
    """The model's calibration, from the cache if it is there."""
    path = cache_folder() / "calibration" / f"{_key(model)}.safetensors"
    if (found := _read(path)) is not None:
        return found
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # without a lock, two runs only repeat the work
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        if (found := _read(path)) is None:
            found = _measure(model)
            _write(path, found)
    return found


def _key(model: Model) -> str:
    parts = [
        CALIBRATION_VERSION,
        RECIPE_VERSION,
        describe(model.transformer),
        digest_module(model.transformer),
        describe(model.scheduler),
        model.scale,
        model.text_encoder and (model.text_encoder.identity(), model.text_encoder.calibration_prompts),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _read(path: Path) -> Statistics | None:
    try:
        with safe_open(path, "np") as file:
            found = {name: file.get_tensor(name) for name in file.keys()}
            return found if (file.metadata() or {}).get("digest") == digest_arrays(found, path.name) else None
    except (OSError, SafetensorError, TypeError):
        return None


def _write(path: Path, found: Statistics) -> None:
    draft = path.with_suffix(f".{secrets.token_hex(4)}.part")
    try:
        draft.write_bytes(save(found, {"digest": digest_arrays(found, path.name)}))
        draft.replace(path)
    except OSError as error:
        warn(f"cannot keep the calibration in {path.parent} ({error.strerror}); set DISC_CACHE to a folder")
    finally:
        with suppress(OSError):
            draft.unlink()


def _measure(model: Model) -> Statistics:
    denoiser = model.denoiser
    conditions, null = _conditions(model)
    one_token = Work(denoiser.graph, 1, {name: [0] for name in denoiser.graph.inputs})
    recipe = LARGE if one_token.dense > LARGE_WEIGHTS else SMALL
    side = denoiser.patch_size * min(denoiser.sample_size // denoiser.patch_size, recipe["grid"])
    pictures, steps = recipe["pictures"], recipe["steps"]

    # Every latent meets a condition, and every second one the null condition too.
    expected = pictures * (steps + steps + 1 + math.ceil((steps + 1) / 2))
    with progress("calibrating", expected, unit="pass") as bar:
        samples: list[Sample] = []
        for seed in range(pictures):
            visited = _trajectory(model, conditions[seed], side, steps, seed, bar)
            for index, (latent, timestep) in enumerate(visited):
                samples.append(
                    Sample(latent, timestep, conditions[(seed + index * pictures) % len(conditions)])
                )
                if index % 2 == 0:
                    samples.append(Sample(latent, timestep, null))

        def counted() -> Iterator[Sample]:
            for sample in samples:
                yield sample
                bar.update()

        bar.total = bar.n + len(samples)
        return calibrate(denoiser, counted)


def _conditions(model: Model) -> tuple[list[Condition], Condition]:
    """At least as many conditions as pictures, and the null one."""
    denoiser = model.denoiser
    if denoiser.classes is not None:
        labels = [index * denoiser.classes // LABELS for index in range(LABELS)]
        return [Condition(label) for label in labels], Condition(denoiser.classes)
    if model.text_encoder:
        texts = model.text_encoder.encode([*model.text_encoder.calibration_prompts, ""])
        model.text_encoder.release()
    else:
        texts = [_seeded_text(denoiser, tokens) for tokens in (*SEEDED_TEXT_TOKENS, 1)]
    pixels = denoiser.sample_size * model.scale
    *conditions, null = (replace(text, resolution=(pixels, pixels)) for text in texts)
    return conditions, null


def _seeded_text(denoiser: Denoiser, tokens: int) -> Condition:
    if denoiser.text_channels is None:
        return Condition()
    random = np.random.default_rng(tokens)
    return Condition(text=random.standard_normal((tokens, denoiser.text_channels), np.float32))


def _trajectory(
    model: Model, condition: Condition, side: int, steps: int, seed: int, bar: tqdm
) -> list[tuple[Floats, float]]:
    """The model's inputs from pure noise to a finished latent."""
    denoiser = model.denoiser
    from_pure_noise = {"timestep_spacing": "trailing"} if "timestep_spacing" in model.scheduler.config else {}
    sampler = Sampler(model.scheduler, steps, **from_pure_noise)
    plan = [Step()] * len(sampler.timesteps)
    visited: dict[float, Floats] = {}
    with Branches(denoiser, FloatBackend(denoiser.graph), [condition], (side, side), plan) as branches:

        def predict(latent: Floats, timestep: float) -> list[Floats]:
            visited[timestep] = latent.copy()
            bar.update()
            return branches.forward([latent], [timestep])

        final = sampler.run(predict, (denoiser.in_channels, side, side), seed, guidance=1.0)
    return [(latent, timestep) for timestep, latent in visited.items()] + [(final[0], 0.0)]
