"""The units by which figures are given, and what each contains."""

import re
from collections import Counter
from collections.abc import Mapping

from disc_hw.export import TOP

UNITS = {
    "disc_lane": "lanes",
    "disc_array_reducer": "reducer",
    "disc_result_column": "result columns",
    "disc_array_slicer": "slicer",
    "disc_array": "rest of the array",
    "disc_vector_element": "vector elements",
    "disc_vector_quantiser": "quantisers",
    "disc_vector": "rest of the vector unit",
    "disc_dma": "DMA",
    "disc_sequencer": "sequencer",
    "disc_registers": "registers",
    TOP: "buffers and glue",
}
"""By module. Each is mapped once, flat but for the other units inside it."""

INSIDE = {
    "disc_array": ("disc_lane", "disc_array_reducer", "disc_result_column", "disc_array_slicer"),
    "disc_vector": ("disc_vector_element", "disc_vector_quantiser"),
    TOP: ("disc_array", "disc_vector", "disc_dma", "disc_sequencer", "disc_registers"),
}

_INSTANCE = re.compile(r"^  (disc_\w+) +\S+ +\($", re.M)
_RAM = re.compile(r"disc_ram #\(.*?DEPTH\(32'd(\d+)\).*?\.WIDTH\(32'd(\d+)\)", re.S)


def census(design: Mapping[str, str]) -> tuple[Counter[str], Counter[str]]:
    """For each unit in the design, its instances, and the bits of RAM in all of them."""
    instances, bits = Counter[str](), Counter[str]()

    def visit(module: str, unit: str) -> None:
        if module in UNITS:
            unit = module
            instances[unit] += 1
        text = design[f"{module}.v"]
        bits[unit] += sum(int(depth) * int(width) for depth, width in _RAM.findall(text))
        for child in _INSTANCE.findall(text):
            visit(child, unit)

    visit(TOP, TOP)
    return instances, bits
