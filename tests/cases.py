"""Random legal devices, models, methods and bus timings. A case's number is its seed."""

import random
from dataclasses import dataclass, replace
from functools import cache

import models
from disc.config import KIB, PRESETS, Config
from disc.device import DeviceOptions
from disc.errors import UserError
from disc.isa.hashes import HASHES
from disc.operators import Step
from equality import FOUR_CORES, REPLAY, STORE, block_masks, differences

USUAL = (PRESETS["tiny"], PRESETS["small"], FOUR_CORES)
"""Those that other quick tests build anyway."""
BUILDS = 20


@cache
def build(number):
    if number < len(USUAL):
        return USUAL[number]
    pick = random.Random(f"build {number}")
    while True:
        sparse, cores = pick.random() < 0.85, pick.choice([1, 1, 1, 2, 3])
        multicast = number % 4 == 3
        cores = [2, 3, 4, 5, 6][number // 4 % 5] if multicast else cores
        try:
            return Config(
                lanes=pick.choice([2, 2, 4, 4, 8, 16]),
                width=pick.choice([8, 8, 16, 24]),
                vector_width=pick.choice([8, 8, 16, 32]),
                bus_bits=pick.choice([32, 64, 128, 256, 512]),
                memory=pick.randrange(12, 160) * KIB,
                hash="modulo",
                slack=pick.choice([2, 4, 8, 32]),
                bursts=pick.choice([2, 4, 16, 256]),
                sparse=sparse,
                slicing=pick.random() < 0.5,
                sar=sparse and pick.random() < 0.6,
                cores=cores,
                ports=max(pick.randint(1, cores), cores * multicast),
                multicast=multicast,
                scratchpad=pick.choice([0, 8, 64]) * KIB * (cores > 1),
                **{key: pick.random() < 0.4 for key in ("lockstep", "single_port")},
                dsp=pick.random() < 0.5,
                vector_fold=[1, 2, 4][number % 3],
            )
        except UserError:
            continue  # too little memory for that array


@dataclass
class Case:
    """As `equality.assert_equal_on` takes them."""

    module: object
    config: Config
    steps: list[Step]
    size: tuple[int, ...] | None
    text_tokens: int
    adapt: object
    options: DeviceOptions
    layers: bool


def case(number, config=None):
    pick, config = random.Random(number), config or build(number % BUILDS)
    config = replace(config, hash=pick.choice(list(HASHES))) if config.sparse else config
    steps, adapt = _method(pick, config)
    options = DeviceOptions(
        memory_latency=pick.choice([1, 3, 20, 64, 300]),
        beat_cycles=pick.choice([1, 1, 2, 3]),
        shared_bandwidth=pick.choice([None, None, None, 5.5]),
        stall_seed=pick.choice([None, number]),
        base=pick.choice([0, pick.randrange(2**26) * 4096]),
    )
    module, size = (_newer_model if number // BUILDS % 2 != number % 2 else _model)(pick, number)
    return Case(module, config, steps, size, pick.randint(1, 20), adapt, options, pick.random() < 0.4)


def _model(pick, seed):
    heads, patch = pick.randint(1, 4), pick.choice([1, 2])
    # The positional embedding needs a width that 4 divides.
    head_width = pick.choice([width for width in range(2, 80 // heads) if heads * width % 4 == 0])
    sides = [pick.randint(1, 7) * patch for _ in range(2)]
    if pick.random() < 0.04:  # more than one block of keys
        heads, head_width, sides = 1, 8, [17 * patch, 16 * patch]
    channels = pick.randint(1, 5)
    shared = dict(
        num_attention_heads=heads,
        attention_head_dim=head_width,
        in_channels=channels,
        out_channels=pick.choice([None, 2 * channels]),
        num_layers=pick.choice([1, 1, 2]),
        patch_size=patch,
        sample_size=sides[0],
    )
    if pick.random() < 0.5:
        return models.dit(seed, **shared), None
    return models.pixart(seed, caption_channels=pick.randint(1, 40), **shared), tuple(sides)


def _newer_model(pick, seed):
    """One with joint streams or video."""
    family, heads = pick.choice(list(models.FAMILIES)), pick.randint(1, 3)
    head_width = pick.choice([width for width in range(6, 72 // heads, 2) if heads * width % 4 == 0])
    size, layers = [2 * pick.randint(1, 6) for _ in range(2)], pick.choice([1, 1, 2])
    if pick.random() < 0.04:  # more than one block of keys
        heads, head_width, size = 1, 8, [34, 32]
    config = dict(seed=seed, num_attention_heads=heads, attention_head_dim=head_width, num_layers=layers)
    if family.startswith("flux"):
        config["num_single_layers"] = pick.randint(0, 2)
    elif family == "sd3.5":
        config["num_layers"] += 1  # the last block has no second attention
    elif family in ("latte", "wan"):
        size = [pick.randint(1, 4), *(side if side > 12 else min(side, 8) for side in size)]
        config |= {"video_length": size[0]} if family == "latte" else {}
    return models.FAMILIES[family][0](**config), tuple(size)


def _method(pick, config):
    adapters = [differences(pick.random() < 0.7, short=pick.random() < 0.5)] * (
        config.slicing and pick.random() < 0.35
    )
    steps = [Step()] * (1 + len(adapters))
    if config.sar and pick.random() < 0.25:
        adapters.append(block_masks)
        steps = [STORE, REPLAY, pick.choice([STORE, REPLAY, Step(attention="static")])][: pick.randint(2, 3)]
    elif config.sparse and pick.random() < 0.9:
        tokens, masks = pick.choice([(True, True), (True, True), (True, False), (False, True)])
        dense, sparse = Step(), Step()
        if tokens:
            dense, sparse = Step("renew"), Step("reuse", pick.choice([0.25, 0.25, 0.25, 0.0, 9.0]))
        if masks:
            dense = replace(dense, attention="record", mask_threshold=pick.choice([0.0, 0.5, 1.0, 2.0, 1e4]))
            sparse = replace(sparse, attention="masked")
        steps = [dense, sparse, pick.choice([dense, sparse])][: pick.randint(2, 3)]

    def adapt(graph, row_counts):
        for adapter in adapters:
            graph = adapter(graph, row_counts)
        return graph

    return steps, adapt
