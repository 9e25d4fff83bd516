"""How the tools' CPU time and memory grow with ten times the tokens, blocks, steps, frames or cores.

The model is a small Wan with random weights. The status is 1 if either grows faster than the work.
"""

import multiprocessing
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import reporting
import torch
from diffusers.models.transformers.transformer_wan import WanTransformer3DModel
from diffusers.schedulers.scheduling_flow_match_euler_discrete import FlowMatchEulerDiscreteScheduler
from safetensors.torch import save_file

from disc.config import Config
from disc.device import DeviceOptions
from disc.device.program_file import write_program
from disc.host.notices import DiscWarning
from disc.methods import load_method
from disc.operators.work import Work
from disc.pipeline.calibration.trajectories import calibration
from disc.pipeline.compiling import compile_picture
from disc.pipeline.drawing.backends import Backends
from disc.pipeline.drawing.pictures import Picture, Request
from disc.pipeline.models.loading import load_model
from disc_sim.physical.inventory import rams
from disc_studies import estimate
from disc_studies.slowdown import workload_of

TIMING_NOISE = 1.25
TEXT_CHANNELS = 64


@dataclass(frozen=True)
class Size:
    width: int = 16
    blocks: int = 6
    steps: int = 6
    frames: int = 2
    cores: int = 2

    def picture(self, folder: Path) -> Picture:
        request = Request(
            method=load_method("disc"), prompt_embeds=folder / "prompt.safetensors", **self.options
        )
        return Picture(load_model(str(folder / str(self.blocks))), request)

    @property
    def options(self) -> dict:
        return {"height": 32, "width": self.width, "steps": self.steps, "frames": self.frames, "guidance": 1}


USUAL = Size()
LARGER = {
    name: replace(USUAL, **{field: 10 * getattr(USUAL, field)})
    for name, field in zip(("Tokens", "Blocks", "Steps", "Frames", "Cores"), vars(USUAL), strict=True)
}


def save_models(folder: Path) -> None:
    torch.manual_seed(0)
    save_file({"prompt_embeds": torch.randn(1, 8, TEXT_CHANNELS)}, folder / "prompt.safetensors")
    for size in (USUAL, LARGER["Blocks"]):
        widths = {"attention_head_dim": 32, "text_dim": TEXT_CHANNELS, "ffn_dim": 256, "in_channels": 4}
        model = WanTransformer3DModel(num_layers=size.blocks, num_attention_heads=2, out_channels=4, **widths)
        model.save_pretrained(folder / str(size.blocks) / "transformer")
        FlowMatchEulerDiscreteScheduler().save_pretrained(folder / str(size.blocks) / "scheduler")


def estimating(picture: Picture, size: Size) -> None:
    shares = {"tokens_reused": 0.5, "attention_sparsity": 0.5, "prompt_embeds": picture.request.prompt_embeds}
    estimate(picture.model.name, method="disc", config=Config(cores=size.cores), **shares, **size.options)


def compiling(picture: Picture, size: Size) -> None:
    with TemporaryFile() as file:
        write_program(file, compile_picture(picture, Config(cores=size.cores)))


def drawing(picture: Picture, size: Size) -> None:
    backends = Backends(picture.model, picture.graph, Config(cores=size.cores), DeviceOptions())
    picture.run(backends.make("golden"), lambda: None)


TOOLS = {"`estimate`": estimating, "`compile`": compiling, "Golden": drawing}
_Tool = Callable[[Picture, Size], object]


def _measured(tool: _Tool, size: Size, folder: Path, traced: bool) -> float:
    picture = size.picture(folder)
    calibration(picture.model)
    if traced:
        tracemalloc.start()
    began = time.process_time()
    tool(picture, size)
    return tracemalloc.get_traced_memory()[1] if traced else time.process_time() - began


def _work(size: Size, folder: Path) -> float:
    picture = size.picture(folder)
    job = workload_of(picture, picture.conditions)
    return Work(job.graph, job.tokens, job.branches[0]).dense * size.steps * size.cores


def apart(function: Callable[..., float], *arguments: object) -> float:
    """In a process of its own, so that nothing is remembered."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def costs(size: Size, folder: Path) -> dict[str, float]:
    return {"Work": apart(_work, size, folder)} | {
        f"{name}, {kind}": apart(_measured, tool, size, folder, kind == "memory")
        for name, tool in TOOLS.items()
        for kind in ("time", "memory")
    }


def main() -> bool:
    options = reporting.parser(__doc__).parse_args()
    warnings.simplefilter("ignore", DiscWarning)  # the method loses on so small a model
    rams(Config(cores=USUAL.cores))  # a fixed cost of `estimate`, which would hide its growth
    with TemporaryDirectory() as name:
        save_models(folder := Path(name))
        usual = costs(USUAL, folder)
        table = {
            axis: {column: cost / usual[column] for column, cost in costs(size, folder).items()}
            for axis, size in LARGER.items()
        }
    reporting.report(table, options)
    return any(max(row.values()) > TIMING_NOISE * max(row["Work"], 10) for row in table.values())


if __name__ == "__main__":
    sys.exit(main())
