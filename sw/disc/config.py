"""The one description of a device, from which the gateware and the compiler take every size."""

import hashlib
import math
import re
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path

from disc.errors import UserError, unknown
from disc.isa.buffers import Geometry
from disc.isa.hashes import HASHES
from disc.isa.instructions import ISA_VERSION
from disc.numbers.formats import GROUP
from disc.settings import read_toml

CONFIG_VERSION = 1
KIB = 1024

_POWERS_OF_TWO = {
    "lanes": (2, 256),
    "vector_width": (GROUP, 64),
    "bus_bits": (32, 1024),
    "slack": (2, 64),
    "bursts": (2, 256),
}
_SWITCHES = ("sparse", "slicing", "sar")
_MAX_WIDTH = 128
_MAX_MEMORY = 64 * KIB * KIB


@dataclass(frozen=True)
class Config:
    """A device. docs/configuration.md explains each field."""

    lanes: int = 16
    width: int = 16
    vector_width: int = 16
    bus_bits: int = 256
    memory: int = 320 * KIB
    hash: str = "multiplicative"
    slack: int = 16
    bursts: int = 64
    sparse: bool = True
    slicing: bool = True
    sar: bool = True

    def __post_init__(self) -> None:
        if self.hash not in list(HASHES):
            raise unknown("hash", self.hash, HASHES)
        for name, value in asdict(self).items():
            if name in _SWITCHES and type(value) is not bool:
                raise UserError(f"{name} is {value!r}; give true or false")
            if name not in ("hash", *_SWITCHES) and type(value) is not int:
                raise UserError(f"{name} is {value!r}; give a whole number")
        for name, (least, most) in _POWERS_OF_TWO.items():
            value = getattr(self, name)
            if not least <= value <= most or value.bit_count() != 1:
                raise UserError(f"{name} is {value}; give a power of two from {least} to {most}")
        if not GROUP <= self.width <= _MAX_WIDTH or self.width % GROUP:
            raise UserError(f"width is {self.width}; give a multiple of {GROUP} from {GROUP} to {_MAX_WIDTH}")
        if not self.sparse and (self.sar or self.hash != "modulo"):
            raise UserError('SAR and hashing need sparse support; add sar = false and hash = "modulo"')
        least = math.ceil(self._smallest_geometry.total_bytes / KIB)
        if not least * KIB <= self.memory <= _MAX_MEMORY:
            raise UserError(f'memory is {self.memory} bytes; give "{least} KiB" to "64 MiB" for this array')

    @property
    def multipliers(self) -> int:
        return self.lanes * self.width

    @property
    def bus_bytes(self) -> int:
        return self.bus_bits // 8

    @property
    def _smallest_geometry(self) -> Geometry:
        switches = {name: getattr(self, name) for name in _SWITCHES}
        return Geometry.smallest(
            self.lanes, self.width, self.vector_width, self.bus_bytes, self.slack, **switches
        )

    @cached_property
    def geometry(self) -> Geometry:
        """How `memory` is divided among the buffers."""
        return self._smallest_geometry.grown_to(self.memory)

    @property
    def id(self) -> int:
        """32 bits that differ between devices whose programs differ. Programs choose the hash."""
        described = repr((ISA_VERSION, self.geometry))
        return int.from_bytes(hashlib.sha256(described.encode()).digest()[:4])


PRESETS = {
    "tiny": Config(lanes=4, width=8, vector_width=8, bus_bits=64, memory=40 * KIB, slack=4, bursts=16),
    "fpga": Config(
        lanes=8,
        width=8,
        vector_width=8,
        bus_bits=64,
        memory=128 * KIB,
        slack=8,
        bursts=8,
        slicing=False,
        sar=False,
    ),
    "small": Config(),
    "paper": Config(lanes=64, width=64, vector_width=32, bus_bits=512, memory=3 * KIB * KIB, bursts=128),
}


def load_config(name: "str | Path | Config") -> Config:
    """A preset, or a TOML file that changes some fields of its `preset` (by default, `small`)."""
    if isinstance(name, Config):
        return name
    if str(name).lower() in PRESETS:
        return PRESETS[str(name).lower()]
    if not Path(name).suffix and not Path(name).exists():
        raise unknown("configuration", str(name), [*PRESETS, "FILE.toml"])
    settings = read_toml(name, "configuration")
    try:
        return _from_settings(settings)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def _from_settings(settings: dict[str, object]) -> Config:
    if (version := settings.pop("version", CONFIG_VERSION)) != CONFIG_VERSION:
        raise UserError(f"version is {version!r}, and this disc reads {CONFIG_VERSION}; upgrade disc")
    preset = str(settings.pop("preset", "small")).lower()
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    keys = [field.name for field in fields(Config)]
    for key, value in settings.items():
        if key not in keys:
            raise unknown("key", key, [*keys, "preset", "version"])
        if isinstance(value, str):
            settings[key] = _parse_size(value) if key == "memory" else value.strip().lower()
    return replace(PRESETS[preset], **settings)


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(b|kb|kib|mb|mib|)\s*", text.lower())
    if not match:
        raise UserError(f'memory is {text!r}; give bytes or a size such as "256 KiB"')
    units = {"": 1, "b": 1, "kb": 1000, "kib": KIB, "mb": 1000**2, "mib": KIB**2}
    return int(float(match[1]) * units[match[2]])
