"""A full-width DiT-XL block on a few cores of the chips' shapes: cycles in RTL, and the model's error.

The cores keep their chip's share of its bandwidth and of its scratchpad. The status is 1 if the RTL differs
from golden, or the model from the RTL by over 3%.
"""

import sys
from dataclasses import replace

import numpy as np
import reporting
from chip_methods import CHIPS

from disc.device import DeviceOptions
from disc.device.backend import RtlBackend
from disc.golden.backend import GoldenBackend
from disc.methods import fmdq
from disc.operators import Step
from disc_sim.model import ModelledBackend, pictures
from disc_studies.papers.published import DSTAR_SPARSITY
from disc_studies.roofline import workloads

MOVING, MODEL_ERROR = 0.6, 0.03
STEPS = {
    "dense": [Step()],
    "disc": [
        Step(tokens="renew", attention="record", mask_threshold=1.0),
        Step(tokens="reuse", token_threshold=0.25, attention="masked"),
    ],
    "dstar": [Step(attention="store"), Step(attention="replay")],
}


def work_of(method: str, tokens: int) -> tuple[workloads.Workload, list[np.ndarray]]:
    """The block, and each step's input."""
    block, random = workloads.xl_block(tokens), np.random.default_rng(0)
    if method != "dstar":
        moves = np.float32(random.random((tokens, 1)) < MOVING) / 2
        return block, [block.patches, block.patches + moves][: len(STEPS[method])]
    graph = fmdq.differential(block.graph, everywhere=False, short=True)
    masked, _ = pictures.stated(pictures.Workload(graph, tokens, [{}], STEPS[method]), 0, DSTAR_SPARSITY)
    moves = workloads.random_rows(*block.patches.shape, seed=1) / 5
    return replace(block, graph=masked.graph), [block.patches, block.patches + moves]


def main() -> bool:
    parser = reporting.parser(__doc__)
    parser.add_argument("chip", choices=[f"{method}-chip" for method in CHIPS])
    parser.add_argument("cores", type=int)
    parser.add_argument("--tokens", type=int, default=96)
    options, table, missed = parser.parse_args(), {}, False
    own_method = options.chip.removesuffix("-chip")
    chip, bandwidth = CHIPS[own_method]
    config = chip.with_cores(options.cores)
    memory = DeviceOptions(shared_bandwidth=bandwidth * options.cores / chip.cores)
    for method in ("dense", own_method):
        block, patches = work_of(method, options.tokens)
        quantised = block.quantised()
        model = ModelledBackend(GoldenBackend(quantised), block.graph, config, memory, watching=True)
        runs = [
            block.run(each, STEPS[method], patches) for each in (RtlBackend(quantised, config, memory), model)
        ]
        counted, modelled = ([done.counters["cycles"] for done in run] for run in runs)
        error = max((b / a - 1 for a, b in zip(counted, modelled, strict=True)), key=abs)
        equal = all(np.array_equal(a.output, b.output) for a, b in zip(*runs, strict=True))
        table[f"`{method}`, {options.cores} of `{options.chip}`'s cores"] = {
            "Tokens": options.tokens,
            "Cycles of the first step": counted[0],
            "Of the second": counted[1] if counted[1:] else None,
            "Cycle model's largest error, %": 100 * error,
            "Equals golden": "yes" if equal else "no",
        }
        print(counted, modelled, equal, file=sys.stderr, flush=True)
        missed |= not equal or abs(error) > MODEL_ERROR
    reporting.report(table, options)
    return missed


if __name__ == "__main__":
    sys.exit(main())
