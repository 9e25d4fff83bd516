"""`disc evaluate` for each method with its defaults, on each trained model.

All methods share a model's dense set, and a run goes on from the pictures of an earlier one.
"""

import sys
import warnings

import numpy as np
import reporting

from disc.demos import DEMOS
from disc.methods import METHODS
from disc_studies import Evaluation, evaluate

FIRST_SEED = 7000
ITEMS = "top trousers sweater dress coat sandal shirt sneaker bag boot".split()


def prompts(model: str, count: int) -> list[str] | None:
    """Of the kind that the model was trained on. A longer list starts with a shorter one."""
    emoji = (DEMOS["demo-flux"].folder / "prompts.txt").read_text("utf-8").splitlines()
    words = {
        "demo-text": [ITEMS, [", "]] * 3 + [ITEMS],
        "demo-flux": [emoji],
        "demo-video": [ITEMS, [" moving "], ["left", "right", "up", "down"]],
    }
    random = np.random.default_rng(FIRST_SEED)
    return ["".join(map(random.choice, words[model])) for _ in range(count)] if model in words else None


def cells(found: Evaluation) -> dict[str, object]:
    def with_reach(key: str, style: str) -> str | None:
        value, interval = found.figures[key], found.confidence_intervals[key]
        reach = f" ± {max(interval[1] - value, value - interval[0]):{style}}" if interval else ""
        return None if value is None else f"{value:{style}}{reach}"

    return {
        "Pictures": found.figures["seeds"],
        "Speed-up": found.speed_up,
        "PSNR, dB": with_reach("psnr", ".1f"),
        "SSIM": with_reach("ssim", ".3f"),
        "Fréchet distance": with_reach("frechet_distance", ".0f"),
        "Kernel distance": with_reach("kernel_distance", ".1f"),
    }


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=20, help=f"so many, from {FIRST_SEED}")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--models", nargs="+", choices=DEMOS, default=list(DEMOS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--jobs", type=int, default=1, help="processes, which start anew for each row")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "a set of .* is too small")  # the manual says so
    table = {}
    for model in options.models:
        for method in options.methods:
            on_device = METHODS[method].on_device
            found = evaluate(
                model,
                method=method,
                backend="golden" if on_device else "float",
                steps=options.steps,
                seed=FIRST_SEED,
                seeds=options.seeds,
                prompts=prompts(model, options.seeds),
                jobs=options.jobs,
            )
            table[f"`{model}`, `{method}`{'' if on_device else ' on `float`'}"] = cells(found)
            print(model, method, cells(found), file=sys.stderr)
    reporting.report(table, options)


if __name__ == "__main__":
    main()
