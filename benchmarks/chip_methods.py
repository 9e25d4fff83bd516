"""The papers' methods on `disc-chip` and `dstar-chip`, at the papers' steps and sparsity, with all traffic.

Each row is two runs of `disc estimate`. The status is 1 if a target is missed.
"""

import sys

import reporting

from disc_studies import estimate
from disc_studies.papers import runs
from disc_studies.papers.networks import NETWORKS
from disc_studies.papers.published import DISC_CASES, DSTAR_CASES, DSTAR_SPARSITY

CHIPS = {paper.lower(): (chip.config, chip.bandwidth) for paper, chip in runs.CHIPS.items()}
"""By method."""


def cases(method: str) -> list[tuple[str, int, dict[str, float], float, float]]:
    """Each network and its steps, its sparsity, and the least utilisation and speed-up."""
    if method == "disc":
        shares = ("tokens_reused", "attention_sparsity")
        return [
            (each.network, each.steps, {n: getattr(each, n) for n in shares}, 0.88, 1.3)
            for each in DISC_CASES
        ]
    return [
        (
            each.network,
            each.steps,
            {"mean_width": each.mean_width, "attention_sparsity": DSTAR_SPARSITY},
            *((0.88, 1.5) if each.mean_width == 3.5 else (0.85, 1.3)),
        )
        for each in DSTAR_CASES
        if each.network != "flux-schnell"
    ]


def main() -> bool:
    parser = reporting.parser(__doc__)
    parser.add_argument("method", choices=CHIPS)
    options, table, missed = parser.parse_args(), {}, False
    config, bandwidth = CHIPS[options.method]
    chip = {"config": config, "bandwidth": bandwidth}
    for name, steps, shares, utilisation, speed_up in cases(options.method):
        network = NETWORKS[name]
        dense = estimate(network.model, steps=steps, **chip, **network.sizes)
        sparse = estimate(
            network.model, method=options.method, steps=steps, **chip, **network.sizes, **shares
        )
        table[f"`{options.method}` on {name}"] = {
            "Steps": steps,
            "Dense, seconds": dense.seconds,
            "Dense, % of peak": 100 * dense.utilisation,
            "Speed-up": dense.cycles / sparse.cycles,
            "Joules, of dense": sparse.joules / dense.joules,
            "GB moved, dense": dense.dram_bytes / 1e9,
            "With the method": sparse.dram_bytes / 1e9,
        }
        missed |= dense.utilisation < utilisation or dense.cycles < speed_up * sparse.cycles
    reporting.report(table, options)
    return missed


if __name__ == "__main__":
    sys.exit(main())
