"""Joules and mm² by unit, from the cycle model's events and a technology file. See docs/estimate.md."""

from typing import Any

from disc.config import Config
from disc.pipeline.drawing.tally import Tally
from disc_sim.physical.area import area_by_unit
from disc_sim.physical.clocks import SYNTHESISED_GHZ, nearest_preset
from disc_sim.physical.energy import energy_by_unit
from disc_sim.physical.profile import profile_figures
from disc_sim.physical.sram import priced
from disc_sim.physical.technology import Technology, load_technology

__all__ = ["Technology", "load_technology", "physical_figures"]


def physical_figures(tally: Tally, config: Config, technology: Technology) -> dict[str, Any]:
    joules, areas = energy_by_unit(tally.counters, config, technology), area_by_unit(config, technology)
    seconds, preset = tally.counters["cycles"] / technology.hertz, nearest_preset(config)
    return {
        "technology": technology.name,
        "technology_values": priced(technology, config).values,
        "seconds": seconds,
        "synthesised_ghz": SYNTHESISED_GHZ[preset],
        "synthesised_preset": preset,
        "joules": sum(joules.values()),
        "watts": sum(joules.values()) / seconds,
        "dram_gb_per_second": 1e-9
        * (tally.counters["read_bytes"] + tally.counters["written_bytes"])
        / seconds,
        "joules_by_unit": joules,
        "area_mm2": sum(areas.values()),
        "area_mm2_by_unit": areas,
        "profile": profile_figures(tally, config, technology),
    }
