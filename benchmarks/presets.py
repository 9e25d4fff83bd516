"""Each preset's area and efficiency at 1 GHz, dense: DiT-XL 256 on a core, and PixArt-Σ 1024 on a chip."""

import reporting
from chip_methods import CHIPS

from disc.config import PRESETS
from disc_studies import estimate


def main() -> None:
    options, table = reporting.parser(__doc__).parse_args(), {}
    for name, config in PRESETS.items():
        if bandwidth := dict(CHIPS.values()).get(config):
            found = estimate("pixart-sigma-1024", config=name, bandwidth=bandwidth)
        else:
            found = estimate("dit-xl-256", config=name)
        table[f"`{name}`"] = {
            "Multipliers": config.multipliers,
            "Area, mm²": found.area_mm2,
            **reporting.efficiency(found),
        }
    reporting.report(table, options)


if __name__ == "__main__":
    main()
