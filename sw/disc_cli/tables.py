"""Figures as text."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_SPARSITY_SOURCES = {
    "stated": "as stated, with random masks and widths",
    "golden": "a golden run",
    "trace": "the trace",
}
_BLOCK = re.compile(r"\.\d+\b")
_SHOWN_TENSORS = 3


def print_figures(figures: Mapping[str, Any]) -> None:
    """A run's figures, from `Tally.figures`, with an estimate's if it is one."""
    rows = {}
    if "cycles" in figures:
        rows["cycles"] = (
            f"{figures['cycles']:,} ({'modelled' if figures.get('modelled') else 'counted in RTL'})"
        )
        rows["utilisation"] = f"{figures['utilisation']:.1%} of {figures['peak_macs_per_cycle']} multipliers"
        rows |= {
            f"  {cause}": f"{n / figures['cycles']:.1%} of cycles"
            for cause, n in figures["cycles_by_cause"].items()
        }
        if "system_cycles" in figures:
            rows["with the CPU"] = (
                f"{figures['system_cycles']:,} cycles, of which the CPU takes {figures['cpu_share']:.1%}"
            )
        rows["memory traffic"] = f"{figures['dram_bytes']:,} bytes"
        rows |= {f"  {kind}": f"{count:,}" for kind, count in figures["bytes_by_kind"].items() if count}
    executed, dense = figures["macs_executed"], figures["macs_dense"]
    rows["MACs executed"] = f"{executed:,} ({executed / dense:.1%} of dense)"
    rows["tokens reused"] = f"{figures['tokens_reused']:.1%}"
    rows["attention sparsity"] = f"{figures['attention_sparsity']:.1%}"
    if figures["steps_forecast"]:
        rows["steps forecast"] = f"{figures['steps_forecast']:,}"
    if "host_macs" in figures:
        rows["MACs on the host"] = f"{figures['host_macs']:,} for the forecasts"
    if "expected_psnr" in figures:
        rows["expected PSNR"] = f"{figures['expected_psnr']:.1f} dB against the dense picture"
    if "mean_width" in figures:
        rows["mean width"] = (
            f"{figures['mean_width']:.2f} bits in {len(figures['widths'])} differential layers"
        )
    if "calibration_snr" in figures:
        rows["calibration"] = f"golden is {figures['calibration_snr']:.1f} dB from float on its samples"
    if "saturations" in figures:
        rows["saturations"] = f"{figures['saturations']:,}"
    for name, text in (*rows.items(), *(_physical(figures) if "joules" in figures else ())):
        print(f"{name:<20}{text}")


def print_profile(figures: Mapping[str, Any]) -> None:
    """Like layers of all blocks are summed."""
    causes, total = list(figures["cycles_by_cause"]), figures["cycles"]
    rows = [["layer", "cycles", "share", *causes, "MACs", "bytes", "joules", "largest tensors"]]
    for layer in across_blocks(figures["profile"]):
        cycles = layer["cycles"]
        rows.append(
            [
                *(layer["layer"], f"{cycles:,}", f"{cycles / total:.1%}"),
                *(f"{layer['cycles_by_cause'][cause] / max(cycles, 1):.0%}" for cause in causes),
                *(f"{layer[key]:.3g}" for key in ("macs", "dram_bytes", "joules")),
                largest_tensors(layer),
            ]
        )
    first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    print()
    for name, *cells, last in rows:
        print("  ".join([name.ljust(first), *map(str.rjust, cells, widths), last]).rstrip())


def largest_tensors(layer: Mapping[str, Any]) -> str:
    """With their shares of the layer's traffic."""
    largest, own = Counter(layer["bytes_by_tensor"]).most_common(_SHOWN_TENSORS), layer["layer"] + " "
    return ", ".join(f"{name.removeprefix(own)} {size / layer['dram_bytes']:.0%}" for name, size in largest)


def across_blocks(profile: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A profile with `*` for the blocks' numbers, and the layers of one name summed."""

    def add(total: dict[str, Any], part: Mapping[str, Any]) -> None:
        for key, value in part.items():
            if isinstance(value, dict):
                add(total.setdefault(key, {}), value)
            elif isinstance(value, int | float):
                total[_BLOCK.sub(".*", key)] = total.get(_BLOCK.sub(".*", key), 0) + value

    merged: dict[str, dict[str, Any]] = {}
    for layer in profile:
        name = _BLOCK.sub(".*", layer["layer"])
        add(merged.setdefault(name, {"layer": name}), layer)
    return list(merged.values())


def _physical(figures: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if source := _SPARSITY_SOURCES.get(figures.get("sparsity_from", "")):
        yield "sparsity from", source
    yield "time", f"{figures['seconds']:.4g} s in {figures['technology']}"
    stated, reached = figures["technology_values"]["clock_ghz"], figures["synthesised_ghz"]
    core = f"a core of {figures['synthesised_preset']}"
    yield "clock", f"{stated:g} GHz; {core}, synthesised in Nangate 45 nm, supports {reached:g} GHz"
    yield "bandwidth used", f"{figures['dram_gb_per_second']:.4g} GB/s of {figures['dram']['name']} memory"
    yield (
        "power",
        f"{figures['watts']:.4g} W"
        + ("" if figures.get("modelled") else " (modelled, as are energy and area)"),
    )
    for title, key, unit in (("energy", "joules", "J"), ("area", "area_mm2", "mm²")):
        yield title, f"{figures[key]:.4g} {unit}"
        parts = figures[f"{key}_by_unit"].items()
        yield from ((f"  {name}", f"{each:.4g} {unit}") for name, each in parts if each)


def decibels(relative_error: float) -> str:
    """Signal over error."""
    return f"{-20 * math.log10(relative_error):.1f} dB" if relative_error else "exact"
