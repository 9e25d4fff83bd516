"""The one description of a device, from which the gateware and the compiler take every size."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path

from disc.errors import UserError, unknown
from disc.host.settings import check_version, read_toml
from disc.isa.buffers import Geometry
from disc.isa.hashes import HASHES
from disc.isa.instructions import ADDRESS_BITS, ISA_VERSION, PAGE_BYTES
from disc.numbers.formats import GROUP, round_up

CONFIG_VERSION = 1
KIB = 1024
RESTING = 2
"""The team of a core that is in neither of the two."""

_POWERS_OF_TWO = {
    "lanes": (2, 256),
    "vector_width": (GROUP, 64),
    "vector_fold": (1, 4),
    "bus_bits": (32, 1024),
    "slack": (2, 64),
    "bursts": (2, 256),
}
_RANGES = {"address_bits": (32, 64), "id_bits": (1, 32)}
_ATTRIBUTE_BITS = {"axi_cache": 4, "axi_prot": 3}
_MODIFIABLE = 0b0010  # AXI reserves the values of AxCACHE that have a higher bit without it
_FEATURES = ("sparse", "slicing", "sar")
_SHAPING = ("lockstep", "dsp", "single_port")
_SWITCHES = (*_FEATURES, *_SHAPING, "multicast")
_DERIVED = ("ports", "scratchpad")
_SIZES = ("memory", "scratchpad")
_UNITS = {"": 1, "b": 1, "kb": 1000, "kib": KIB, "mb": 1000**2, "mib": KIB**2}
_SWITCH_WORDS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}
_WORDS = {("scratchpad", "none"): 0, ("ports", "cores"): None}
# The geometry's part of the ID. Stored programs carry IDs, so these names and their order are a format.
_IDENTIFYING = (
    *("lanes", "width", "vector_width", "weight_batch", "slack", "sparse", "slicing", "sar"),
    *("tile", "bank_words", "bank_parts", "held_tiles", "score_tiles"),
)
_MAX_WIDTH = 128
_MAX_CORES = 256
_MAX_MEMORY = 64 * KIB * KIB
_MAX_SCRATCHPAD = 256 * KIB * KIB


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
    cores: int = 1
    ports: int | None = None
    scratchpad: int | None = None
    address_bits: int = 40
    id_bits: int = 1
    axi_cache: int = 0b0011
    axi_prot: int = 0b000
    multicast: bool = False
    vector_fold: int = 1
    lockstep: bool = False
    dsp: bool = True
    single_port: bool = False

    def __post_init__(self) -> None:
        if self.hash not in list(HASHES):
            raise unknown("hash", self.hash, HASHES)
        for name, value in asdict(self).items():
            if name in _SWITCHES and type(value) is not bool:
                raise UserError(f"{name} is {value!r}; give true or false")
            left_open = name in _DERIVED and value is None
            if name not in ("hash", *_SWITCHES) and type(value) is not int and not left_open:
                raise UserError(f"{name} is {value!r}; give a whole number")
        for name, (least, most) in _POWERS_OF_TWO.items():
            value = getattr(self, name)
            if not least <= value <= most or value.bit_count() != 1:
                raise UserError(f"{name} is {value}; give a power of two from {least} to {most}")
        self._check_memory_ports()
        if not GROUP <= self.width <= _MAX_WIDTH or self.width % GROUP:
            raise UserError(f"width is {self.width}; give a multiple of {GROUP} from {GROUP} to {_MAX_WIDTH}")
        if not self.sparse and (self.sar or self.hash != "modulo"):
            raise UserError('SAR and hashing need sparse support; add sar = false and hash = "modulo"')
        least = math.ceil(self._smallest_geometry.total_bytes / KIB)
        if not least * KIB <= self.memory <= _MAX_MEMORY:
            raise UserError(f'memory is {self.memory} bytes; give "{least} KiB" to "64 MiB" for this array')
        if not 1 <= self.cores <= _MAX_CORES:
            raise UserError(f"cores is {self.cores}; give 1 to {_MAX_CORES}")
        if not 1 <= self.port_count <= self.cores:
            raise UserError(f"ports is {self.ports}; give 1 to {self.cores}, the number of cores")
        if self.multicast and self.port_count < self.cores:
            raise UserError('multicast needs a port for each core; give ports = "cores" or multicast = false')
        if not 0 <= self.scratchpad_bytes <= _MAX_SCRATCHPAD or self.scratchpad_bytes % (2 * PAGE_BYTES):
            raise UserError(
                f'scratchpad is {self.scratchpad} bytes; give a multiple of 8 KiB up to "256 MiB"'
            )

    def _check_memory_ports(self) -> None:
        for name, (least, most) in _RANGES.items():
            if not least <= getattr(self, name) <= most:
                raise UserError(f"{name} is {getattr(self, name)}; give {least} to {most}")
        for name, bits in _ATTRIBUTE_BITS.items():
            if not 0 <= getattr(self, name) < 1 << bits:
                raise UserError(f"{name} is {getattr(self, name)}; give {bits} bits, such as 0b{2:0{bits}b}")
        if self.axi_cache > _MODIFIABLE and not self.axi_cache & _MODIFIABLE:
            raise UserError(f"axi_cache is 0b{self.axi_cache:04b}, which AXI reserves; give 0b0010")

    @property
    def reach_bits(self) -> int:
        """Of the addresses that the device can make. Wider ports are filled with zeros."""
        return min(self.address_bits, ADDRESS_BITS)

    @property
    def multipliers(self) -> int:
        """Of all cores."""
        return self.cores * self.lanes * self.width

    @property
    def port_count(self) -> int:
        return self.cores if self.ports is None else self.ports

    @property
    def scratchpad_bytes(self) -> int:
        """Unless given, several cores share as much as their own memories hold."""
        if self.scratchpad is not None:
            return self.scratchpad
        usual = min(round_up(self.cores * self.memory, 2 * PAGE_BYTES), _MAX_SCRATCHPAD)
        return usual if self.cores > 1 else 0

    @property
    def one_core(self) -> "Config":
        """Without what the cores share."""
        return replace(self, cores=1, ports=None, scratchpad=None, multicast=False)

    def with_cores(self, cores: int) -> "Config":
        """And with as much of the scratchpad for each."""
        scratchpad = round_up(round(self.scratchpad_bytes * cores / self.cores), 2 * PAGE_BYTES)
        return self if cores == self.cores else replace(self, cores=cores, scratchpad=scratchpad)

    @property
    def can_pair(self) -> bool:
        """Whether the cores can form two teams, which run a program each."""
        return self.cores > 1

    @property
    def while_paired(self) -> "Config":
        """Without the last of an odd count of cores, which rests."""
        cores = self.cores // 2 * 2
        if cores == self.cores:
            return self
        return replace(self, cores=cores, ports=min(self.port_count, cores), scratchpad=self.scratchpad_bytes)

    @property
    def axes(self) -> int:
        """The bits of a core's number, if `multicast` shares reads between cores that differ in them."""
        return (self.cores - 1).bit_length() * self.multicast

    def team_and_rank(self, core: int) -> tuple[int, int]:
        """If the cores are paired. Teams alternate where that leaves each the same share of the axes."""
        if core == self.while_paired.cores:
            return RESTING, 0
        return (core % 2, core // 2) if self.multicast else divmod(core, self.cores // 2)

    @property
    def bus_bytes(self) -> int:
        return self.bus_bits // 8

    @property
    def _smallest_geometry(self) -> Geometry:
        switches = {name: getattr(self, name) for name in (*_FEATURES, *_SHAPING)}
        switches["lockstep"] |= not self.sparse
        return Geometry.smallest(
            self.lanes, self.width, self.vector_width, self.bus_bytes, self.slack, **switches
        )

    @cached_property
    def geometry(self) -> Geometry:
        """How a core's `memory` is divided among its buffers."""
        grown = self._smallest_geometry.grown_to(self.memory)
        return replace(grown, multicore=self.cores > 1, vector_fold=self.vector_fold)

    @property
    def id(self) -> int:
        """32 bits that differ between devices whose programs differ. Programs choose the hash."""
        shared = f", {self.cores}, {self.scratchpad_bytes}" if self.cores > 1 or self.scratchpad_bytes else ""
        sizes = ", ".join(f"{name}={getattr(self.geometry, name)}" for name in _IDENTIFYING)
        described = f"({ISA_VERSION}, Geometry({sizes}){shared}{', multicast' * bool(self.axes)})"
        return int.from_bytes(hashlib.sha256(described.encode()).digest()[:4])


PRESETS = {
    "tiny": Config(lanes=4, width=8, vector_width=8, bus_bits=64, memory=44 * KIB, slack=4, bursts=16),
    "fpga": Config(
        lanes=8,
        width=8,
        vector_width=8,
        vector_fold=2,
        bus_bits=64,
        memory=128 * KIB,
        slack=8,
        bursts=8,
        slicing=False,
        sar=False,
    ),
    "small": Config(),
    "kv260": Config(
        lanes=16,
        width=64,
        vector_width=8,
        vector_fold=2,
        bus_bits=128,
        memory=1400 * KIB,
        slack=8,
        bursts=32,
        slicing=False,
        sar=False,
        axi_cache=0b0010,
        axi_prot=0b010,
    ),
    "paper": Config(
        lanes=64, width=64, vector_width=64, bus_bits=1024, memory=3 * KIB * KIB, bursts=128, dsp=False
    ),
    "disc-chip": Config(
        lanes=32,
        width=64,
        vector_width=64,
        bus_bits=1024,
        memory=1300 * KIB,
        slack=32,
        bursts=128,
        slicing=False,
        sar=False,
        cores=76,
        scratchpad=128 * KIB * KIB,
        dsp=False,
        single_port=True,
        multicast=True,
        axi_cache=0b0010,
        axi_prot=0b010,
    ),
    "dstar-chip": Config(
        lanes=16,
        width=64,
        vector_width=32,
        bus_bits=1024,
        memory=940 * KIB,
        bursts=128,
        cores=128,
        scratchpad=80 * KIB * KIB,
        lockstep=True,
        dsp=False,
        single_port=True,
        multicast=True,
        axi_cache=0b0010,
        axi_prot=0b010,
    ),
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
        return with_settings(PRESETS["small"], settings)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def with_settings(config: Config, settings: Mapping[str, object]) -> Config:
    """`config`, or the settings' `preset`, with some fields as people write them."""
    settings = dict(settings)
    check_version(settings.pop("version", CONFIG_VERSION), CONFIG_VERSION)
    if "preset" in settings:
        if (preset := str(settings.pop("preset")).strip().lower()) not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        config = PRESETS[preset]
    keys = [field.name for field in fields(Config)]
    for key, value in settings.items():
        if key not in keys:
            raise unknown("key", key, [*keys, "preset", "version"])
        if isinstance(value, str):
            settings[key] = _parse(key, value.strip().lower())
    return replace(config, **settings)


def _parse(key: str, text: str) -> object:
    """What it cannot read stays text, which `Config` refuses."""
    if key in _SWITCHES:
        return _SWITCH_WORDS.get(text, text)
    if (key, text) in _WORDS:
        return _WORDS[key, text]
    if key in _ATTRIBUTE_BITS and re.fullmatch(rf"0b[01]+|[01]{{{_ATTRIBUTE_BITS[key]}}}", text):
        return int(text, 2)  # as the AXI specification writes them: 0010
    number = re.sub(r"^[1-9]\d{0,2}(,\d{3})+\b", lambda digits: digits[0].replace(",", ""), text)  # 1,024
    if key not in _SIZES:
        return int(number) if number.isdecimal() else text
    if not (match := re.fullmatch(rf"(\d{{1,12}}(?:\.\d+)?)\s*({'|'.join(_UNITS)})", number)):
        raise UserError(f'{key} is {text!r}; give bytes or a size such as "256 KiB"')
    return int(float(match[1]) * _UNITS[match[2]])
