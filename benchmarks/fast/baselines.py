"""What a user could do instead: fewer steps, a better solver, random reuse, or cache-dit."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from bench import Bench, Score, drawn, redrawn, works
from diffusers.schedulers.scheduling_dpmsolver_multistep import DPMSolverMultistepScheduler

from disc.methods import load_method
from disc.numbers.formats import Floats
from disc.pipeline.loading import Model
from disc.pipeline.pictures import Picture

FEWER_STEPS = (10, 13, 16)


def rows(bench: Bench, passes: int) -> Iterator[tuple[str, Callable[[], Score]]]:
    """Each row's name, and a function that scores it. `passes` is the number that `fast` takes."""
    solver = DPMSolverMultistepScheduler.from_config(bench.model.scheduler.config)
    for name, model in ("own sampler", bench.model), ("DPM-Solver++", replace(bench.model, scheduler=solver)):
        for steps in FEWER_STEPS:
            yield f"Dense, {name}, {steps} steps", partial(with_fewer_steps, bench, model, steps)
    random = load_method("random", {"period": round(bench.steps / passes), "random.reused": 0.9})
    yield "Random tokens, 90% reused", partial(bench.method, random)
    gap = round(bench.steps / passes)
    for run in (max(gap // 2, 1), gap):
        yield f"cache-dit, {run} cached in a row", partial(with_cache_dit, bench, run)


def with_fewer_steps(bench: Bench, model: Model, steps: int) -> Score:
    backend = bench.backend(model.denoiser.graph)
    return bench.score(lambda picture: drawn(redrawn(picture, load_method("dense"), steps, model), backend))


def with_cache_dit(bench: Bench, run: int) -> Score:
    """DBCache with one block always computed, and TaylorSeer. It is charged for the blocks that it runs."""
    import cache_dit

    module = copy.deepcopy(bench.model.transformer)
    blocks, calls = list(module.transformer_blocks), []
    for block in blocks:
        block.ff.register_forward_hook(lambda *_: calls.append(1))
    limits = {"max_warmup_steps": 1, "max_continuous_cached_steps": run, "residual_diff_threshold": 0.99}
    config = cache_dit.DBCacheConfig(
        Fn_compute_blocks=1, num_inference_steps=bench.steps, enable_separate_cfg=False, **limits
    )
    cache_dit.enable_cache(
        module, cache_config=config, calibrator_config=cache_dit.TaylorSeerCalibratorConfig()
    )

    def draw(picture: Picture) -> tuple[Floats, float]:
        calls.clear()
        cache_dit.refresh_context(module, num_inference_steps=bench.steps)
        options = _batched(picture)

        @torch.no_grad()
        def predict(latent: Floats, timestep: float) -> list[Floats]:
            batch = torch.from_numpy(np.stack([latent] * 2))
            return list(module(batch, timestep=torch.full((2,), timestep), **options).sample.numpy())

        latent = picture.sampler().run(predict, picture.shape, picture.request.seed, picture.guidance)
        return latent, len(calls) / len(blocks) * sum(work.dense for work in works(picture))

    return bench.score(draw)


def _batched(picture: Picture) -> dict[str, torch.Tensor]:
    texts = [torch.from_numpy(each.text) for each in picture.conditions if each.text is not None]
    if not texts:
        return {"class_labels": torch.tensor([each.label for each in picture.conditions])}
    pad = torch.nn.utils.rnn.pad_sequence
    masks = pad([torch.ones(len(text)) for text in texts], batch_first=True)
    return {"encoder_hidden_states": pad(texts, batch_first=True), "encoder_attention_mask": masks}
