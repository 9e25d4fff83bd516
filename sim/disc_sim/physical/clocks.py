"""The clock that synthesis supports, which is stated beside every modelled time."""

import math

from disc.config import PRESETS, Config

SYNTHESISED_GHZ = {
    "tiny": 0.85,
    "fpga": 0.83,
    "small": 0.74,
    "kv260": 0.72,
    "paper": 0.57,
    "disc-chip": 0.65,
    "dstar-chip": 0.8,
}
"""Of a core in Nangate 45 nm, rounded down: the manual's figure `presets`."""

_SIZES = ("lanes", "width", "vector_width", "bus_bits")


def nearest_preset(config: Config) -> str:
    """By the shape of a core. Its synthesis stands for this one's."""

    def distance(name: str) -> float:
        preset = PRESETS[name]
        octaves = sum(abs(math.log2(getattr(config, size) / getattr(preset, size))) for size in _SIZES)
        return octaves + (config.lockstep != preset.lockstep) + (config.dsp != preset.dsp)

    return min(SYNTHESISED_GHZ, key=distance)
