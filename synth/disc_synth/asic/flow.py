"""Area, delay and power by unit, and what sparse support, SAR and slicing cost."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from disc.config import Config
from disc_hw.export import TOP, verilog_files
from disc_synth.asic.liberty import Liberty
from disc_synth.asic.mapping import map_design
from disc_synth.asic.timing import ACTIVITY, POWER_MHZ, time_module
from disc_synth.tools import Tool, find_tool
from disc_synth.units import INSIDE, UNITS, census


def measure(config: Config, liberty: Liberty, folder: Path) -> dict[str, Any]:
    yosys, sta = find_tool("yosys"), find_tool("sta")
    units = map_units(yosys, config, liberty, folder / "whole")
    timings = {module: time_module(sta, module, folder / "whole") for module in units}
    watts = {module: timings[module].watts * unit["instances"] for module, unit in units.items()}
    for module, unit in units.items():
        own = watts[module] - sum(watts.get(inner, 0) for inner in INSIDE.get(module, ()))
        unit |= {"delay_ns": timings[module].delay_ns, "power_mw": 1000 * max(own, 0)}

    logic, sram = _total(units, "area_mm2"), _total(units, "sram_bytes")
    builds, costs = {config: units}, {}
    for name, (richer, poorer) in _pairs(config).items():
        builds[poorer] = map_units(yosys, poorer, liberty, folder / f"without_{name}")
        area, added_sram = (
            _total(builds[richer], figure) - _total(builds[poorer], figure)
            for figure in ("area_mm2", "sram_bytes")
        )
        costs[name] = {"area_mm2": area, "share_of_logic": area / logic, "sram_bytes": added_sram}
    return {
        "multipliers": config.multipliers,
        "area_mm2": logic,
        "sram_bytes": sram,
        "delay_ns": timings[TOP].delay_ns,
        "fmax_mhz": 1000 / timings[TOP].delay_ns,
        "critical_path": timings[TOP].path,
        "power_mw": 1000 * timings[TOP].watts,
        "power_at": {"mhz": POWER_MHZ, "activity": ACTIVITY},
        "units": {UNITS[module]: unit for module, unit in units.items()},
        "costs": costs,
    }


def _pairs(config: Config) -> dict[str, tuple[Config, Config]]:
    """The builds with and without each switch. SAR needs masks, so it goes before they do."""
    without_sar = replace(config, sar=False)
    pairs = {
        "sar": (config, without_sar),
        "sparse": (without_sar, replace(without_sar, sparse=False, hash="modulo")),
        "slicing": (config, replace(config, slicing=False)),
    }
    return {name: pair for name, pair in pairs.items() if getattr(config, name)}


def map_units(yosys: Tool, config: Config, liberty: Liberty, folder: Path) -> dict[str, dict[str, Any]]:
    """By module. The netlist is left in `folder`."""
    design = verilog_files(config)
    instances, bits = census(design)
    return {
        module: {
            "instances": instances[module],
            "area_mm2": area * instances[module] / 1e6,
            "sram_bytes": bits[module] // 8,
        }
        for module, area in map_design(yosys, design, liberty, folder).items()
    }


def _total(units: dict[str, dict[str, Any]], figure: str) -> float:
    return sum(unit[figure] for unit in units.values())
