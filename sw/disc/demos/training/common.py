"""The data, the objective and the loop that both demo models are trained with."""

import argparse
import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers.schedulers.scheduling_ddim import DDIMScheduler
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

LABEL_DROP = 0.1  # share of samples trained without their condition, for guidance
LEARNING_RATE = 2e-3
WARM_UP = 50


class _WithoutBfloat16(torch.overrides.TorchFunctionMode):
    """Muon multiplies in bfloat16, which many processors emulate at a tenth of float32's speed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].clone() if func is torch.Tensor.bfloat16 else func(*args, **(kwargs or {}))


def arguments(summary: str | None, name: str, steps: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=summary)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--checkpoint", type=Path, default=Path(f"build/train-{name}.pt"))
    parser.add_argument("-o", "--output", type=Path, default=Path(f"build/{name}"))
    return parser.parse_args()


def fashion_mnist(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """The training pictures as bytes, padded to 32 x 32, and their labels."""
    if not (folder / "train-images-idx3-ubyte.gz").exists():
        raise SystemExit(f"no Fashion-MNIST in {folder}: install dataset-fashion-mnist or pass --data")

    def read(name: str, header: int) -> torch.Tensor:
        raw = gzip.decompress((folder / name).read_bytes())
        return torch.from_numpy(np.frombuffer(raw, np.uint8, offset=header).copy())

    pictures = read("train-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    labels = read("train-labels-idx1-ubyte.gz", 8).long()
    return torch.nn.functional.pad(pictures, (2, 2, 2, 2)), labels


def sampler() -> Any:
    return DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        clip_sample=False,
    )


def add_noise(schedule: Any, pictures: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Noisy pictures, their timesteps and the velocities to predict."""
    clean = pictures.float() / 127.5 - 1
    count = len(clean)
    timesteps = ((torch.randperm(count) + torch.rand(count)) / count * 1000).long().clamp(max=999)
    noise = torch.randn_like(clean)
    noisy = schedule.add_noise(clean, noise, timesteps)
    return noisy, timesteps, schedule.get_velocity(clean, noise, timesteps)


def train(model: Any, loss_at: Callable[[float], torch.Tensor], args: argparse.Namespace) -> None:
    """Minimise `loss_at(share of the run done)`, resuming from the checkpoint, and save."""
    matrices = [p for n, p in model.named_parameters() if p.ndim == 2 and (".attn" in n or ".ff." in n)]
    others = [p for p in model.parameters() if all(p is not m for m in matrices)]
    optimisers = [
        torch.optim.Muon(matrices, LEARNING_RATE, weight_decay=0.01, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, LEARNING_RATE, betas=(0.9, 0.99), weight_decay=0),
    ]
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.99))
    parts = [model, average, *optimisers]
    first = 0
    if args.checkpoint.exists():
        first, states = torch.load(args.checkpoint, weights_only=True)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    args.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(first)
    model.eval()  # in train mode diffusers would drop the label separately in each block
    total = 0.0
    for step in range(first + 1, args.steps + 1):
        done = step / args.steps
        loss = loss_at(done)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(step / WARM_UP, 1, 2.05 - 2 * done)
            with _WithoutBfloat16():
                optimiser.step()
            optimiser.zero_grad()
        average.update_parameters(model)
        total += loss.item()
        if step % 100 == 0:
            print(f"step {step}: loss {total / 100:.4f}", flush=True)
            total = 0.0
            partial = args.checkpoint.with_suffix(".part")
            torch.save((step, [part.state_dict() for part in parts]), partial)
            partial.replace(args.checkpoint)
    model.load_state_dict(average.module.state_dict())
    model.half().save_pretrained(args.output / "transformer")
    sampler().save_pretrained(args.output / "scheduler")
