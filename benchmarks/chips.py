"""Chips of the papers' sizes built from `paper` cores, dense on PixArt-Σ 1024 for 20 steps."""

from dataclasses import replace

import reporting

from disc.config import KIB, PRESETS
from disc_studies import estimate
from disc_studies.papers.runs import CHIPS

CORES = {"DiSC": 38, "DSTAR": 32}


def main() -> None:
    options, table = reporting.parser(__doc__).parse_args(), {}
    for paper, cores in CORES.items():
        config = replace(PRESETS["paper"], cores=cores, scratchpad=40 * KIB * KIB)
        name, bandwidth = f"{cores} `paper` cores with 40 MiB", CHIPS[paper].bandwidth
        found = estimate("pixart-sigma-1024", config=config, bandwidth=bandwidth)
        table[name] = {
            "Bytes a cycle": bandwidth,
            "Area, mm²": found.area_mm2,
            "Utilisation, %": 100 * found.utilisation,
            "Watts": found.watts,
            **reporting.efficiency(found),
        }
    reporting.report(table, options)


if __name__ == "__main__":
    main()
