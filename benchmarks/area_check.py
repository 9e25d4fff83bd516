"""The logic of one core of a configuration: in the area model, and synthesised in Nangate 45 nm.

The status is 1 if they differ by over 15%.
"""

import sys
from pathlib import Path

import reporting

from disc.config import load_config
from disc_hw.export import TOP
from disc_sim.physical import load_technology
from disc_sim.physical.area import logic_by_unit
from disc_synth.asic.flow import map_units
from disc_synth.asic.liberty import read_liberty
from disc_synth.asic.timing import time_module
from disc_synth.tools import find_tool

FOLDER, MOST_ERROR = Path("build/area_check"), 0.15


def main() -> bool:
    parser = reporting.parser(__doc__)
    parser.add_argument("config")
    options, sta = parser.parse_args(), find_tool("sta")
    config = load_config(options.config).one_core
    units = map_units(find_tool("yosys"), config, read_liberty(None), FOLDER)
    synthesised, model = (
        sum(unit["area_mm2"] for unit in units.values()),
        logic_by_unit(config, load_technology()),
    )
    error, timing = sum(model.values()) / synthesised - 1, time_module(sta, TOP, FOLDER)
    print(
        {name: unit["area_mm2"] for name, unit in units.items()},
        model,
        timing.path,
        sep="\n",
        file=sys.stderr,
    )
    row = {
        "Synthesised, mm²": synthesised,
        "Modelled, mm²": sum(model.values()),
        "Error, %": 100 * error,
        "The same for the lanes alone": 100 * (model["lanes"] / units["disc_lane"]["area_mm2"] - 1),
        "Longest path, ns": timing.delay_ns,
    }
    reporting.report({f"`{options.config}`": row}, options)
    return abs(error) > MOST_ERROR


if __name__ == "__main__":
    sys.exit(main())
