"""What lies at an address of a compiled graph's memory."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from disc.compiler import Compiled
from disc.compiler.kernels.attention import Attending
from disc.compiler.memory import Lifetime, Region
from disc.compiler.tasks import Task
from disc.isa.instructions import Traffic
from disc.isa.words import MASK_BYTES
from disc.numbers.formats import Integers
from disc_sim.model.loops import LEAST_SKIPPED

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Contents:
    """Of the masks, lists and caches. The weights' regions would keep the whole graph in memory."""

    def __init__(self, compiled: Compiled) -> None:
        matrices = (matrix for task in compiled.tasks(Task) for matrix in task.matrices)
        wanted = {matrix.region for matrix in matrices if matrix.traffic in (Traffic.MASKS, Traffic.CACHES)}
        self._regions = [region for region in compiled.addresses if region in wanted]
        self._starts = [compiled.addresses[region] for region in self._regions]
        masks = (task.layer.block_mask for task in compiled.tasks(Attending))
        self._block_masks = {mask.masks.region: mask for mask in masks if mask}
        self._made: dict[Region, NDArray[np.uint8]] = {}
        self._by_density: dict[int, NDArray[np.intp]] = {}

    def mask(self, address: int) -> bytes:
        """A row of a constant that `load_keys` reads."""
        return self._constant(address)[:MASK_BYTES].tobytes()

    def constant_start(self, address: int) -> int | None:
        region, offset = self._find(address)
        return address - offset if region.lifetime is Lifetime.HOST else None

    def indices(self, address: int) -> Integers:
        """All those of a constant list."""
        return self._constant(address).view("<u4").astype(np.int64)

    def layer(self, address: int) -> str:
        """The one whose recorded masks or earlier operands lie there."""
        return self._find(address)[0].layer

    def kept_blocks(self, address: int) -> NDArray[np.bool_] | None:
        """If SAR's masks lie there, what they are made from."""
        mask = self._block_masks.get(self._find(address)[0])
        return mask.kept if mask else None

    def stand_in(self, address: int) -> tuple[int, int]:
        """For a unit's mask, the address of another of its head and block, and the units between them.

        Only the first units of a long loop are timed, and those are no fair sample of a mask with structure.
        So they stand for units that are spread evenly from the sparsest to the densest.
        """
        region, offset = self._find(address)
        mask = self._block_masks.get(region)
        if mask is None or mask.units < 2 * LEAST_SKIPPED:
            return address, 0
        number = offset // mask.masks.stride
        own, stride = number % mask.units, mask.masks.stride
        if (first := address - own * stride) not in self._by_density:
            masks = self._constant(first)[: mask.units * stride].reshape(mask.units, stride)
            self._by_density[first] = np.argsort(np.unpackbits(masks, 1).sum(1), kind="stable")
        displacement = int(self._by_density[first][int(number * _GOLDEN_RATIO % 1 * mask.units)]) - own
        return address + displacement * stride, displacement

    def _find(self, address: int) -> tuple[Region, int]:
        index = bisect_right(self._starts, address) - 1
        return self._regions[index], address - self._starts[index]

    def _constant(self, address: int) -> NDArray[np.uint8]:
        """From there to its region's end."""
        region, offset = self._find(address)
        assert region.contents, f"no constant lies at {address:#x}"
        if region not in self._made:
            self._made[region] = region.contents()
        return self._made[region][offset:]
