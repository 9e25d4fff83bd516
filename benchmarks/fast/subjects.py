"""What the benchmarks draw: each seed has a class or a prompt of its own."""

import argparse
import logging
from dataclasses import replace

import diffusers
import numpy as np
import reporting

from disc.demos import DEMOS
from disc.methods import load_method
from disc.pipeline.drawing.pictures import Picture, Request
from disc.pipeline.models.loading import load_model

FIRST_SEED = 6000
"""No default was chosen on these. Those for tuning lie between 1,000 and 5,019."""
ITEMS = "top trousers sweater dress coat sandal shirt sneaker bag boot".split()
SAMPLERS = {
    "karras": ("DPM-Solver++ with Karras sigmas", "DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
    "ancestral": ("Euler ancestral", "EulerAncestralDiscreteScheduler", {}),
}


def parser(description: str | None, seeds: int) -> argparse.ArgumentParser:
    made = reporting.parser(description)
    made.add_argument("--model", default="demo", choices=DEMOS)
    made.add_argument("--steps", type=int, default=50)
    made.add_argument("--seeds", type=int, default=seeds, help="so many, from --seed")
    made.add_argument("--seed", type=int, default=FIRST_SEED)
    made.add_argument("--sampler", choices=SAMPLERS, help="in place of the model's")
    return made


def title(options: argparse.Namespace) -> str:
    sampler = f", {SAMPLERS[options.sampler][0]}" if options.sampler else ""
    return f"{options.model}, {options.steps} steps{sampler}"


def demo_scenes(options: argparse.Namespace) -> list[Picture]:
    logging.disable(logging.WARNING)
    model = load_model(options.model)
    if options.sampler:
        _, kind, changes = SAMPLERS[options.sampler]
        model = replace(
            model, scheduler=getattr(diffusers, kind).from_config(model.scheduler.config, **changes)
        )
    dense, seeds = load_method("dense"), range(options.seed, options.seed + options.seeds)
    requests = (Request(method=dense, steps=options.steps, seed=seed) for seed in seeds)
    return [Picture(model, _with_subject(options.model, request)) for request in requests]


def _with_subject(model: str, request: Request) -> Request:
    choice = np.random.default_rng(request.seed).choice
    match model:
        case "demo":
            return replace(request, label=request.seed % len(ITEMS))
        case "demo-text":
            prompt = ", ".join(choice(ITEMS, 4))
        case "demo-video":
            prompt = f"{choice(ITEMS)} moving {choice(['left', 'right', 'up', 'down'])}"
        case _:
            prompt = str(choice((DEMOS[model].folder / "prompts.txt").read_text("utf-8").splitlines()))
    return replace(request, prompt=prompt)
