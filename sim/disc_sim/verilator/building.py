"""Turns Verilog and a C++ harness into a program or a shared library.

The C++ compiler is called directly. Verilator's makefiles refuse paths with spaces, and would
compile its run-time library again for every design.
"""

import re
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from disc import host
from disc_sim.builds import cached_build
from disc_sim.verilator.tools import Verilator, find, find_compiler, run

_VERILATOR_FLAGS = (
    *("--cc", "--prefix", "Vtop", "--Mdir", "objects", "--timescale", "1ns/1ns", "--no-timing"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style"),
)
_COMPILER_FLAGS = ("-std=gnu++17", "-fPIC", "-w", "-DVERILATOR=1")
_MOST_JOBS = 8
_BYTES_PER_UNIT = 1_000_000  # of C++; less than this is not worth parsing the headers again


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a build's result. The model's C++ class is `Vtop`."""

    top: str
    files: Mapping[str, str]
    """Text by file name: Verilog (.v), Verilator's control files (.vlt) and C++ (.cpp, .h)."""
    product: str
    """The name of the file to link."""
    verilator_flags: Sequence[str] = ()
    optimisation: Sequence[str] = ("-O1",)
    """Compiler flags for the code that runs every cycle."""
    link_flags: Sequence[str] = ()


def build(recipe: Recipe) -> Path:
    """The linked product, from the cache if the same tools have built the same recipe before."""
    verilator, compiler = find(), find_compiler()
    tools = (verilator.version, run([*compiler, "--version"]), _VERILATOR_FLAGS, _COMPILER_FLAGS)
    make = partial(_build, recipe, verilator, compiler, tools)
    return cached_build("model", (tools, recipe), make) / recipe.product


def _build(recipe: Recipe, verilator: Verilator, compiler: list[str], tools: object, folder: Path) -> None:
    for name, text in recipe.files.items():
        (folder / name).write_text(text)
    design = [name for suffix in (".vlt", ".v", ".sv") for name in recipe.files if name.endswith(suffix)]
    flags = [*_VERILATOR_FLAGS, "--top-module", recipe.top, *recipe.verilator_flags]
    run([verilator.program, *flags, *design], folder)

    objects = folder / "objects"
    listing = (objects / "Vtop_classes.mk").read_text().replace("\\\n", " ")
    switches = [f"-D{name}={value}" for name, value in re.findall(r"^(VM_\w+) = (\d)$", listing, re.M)]
    switches = [switch for switch in switches if "PARALLEL" not in switch]
    includes = [f"-I{path}" for path in (verilator.include, verilator.include / "vltstd", "objects", ".")]
    compile_ = [*compiler, *_COMPILER_FLAGS, *switches, *includes, "-c"]

    def sources(kinds: str) -> list[str]:
        lines = re.findall(rf"^VM_(?:{kinds}) \+=(.*)$", listing, re.M)
        return [f"{name}.cpp" for line in lines for name in line.split()]

    def compile_runtime() -> Path:
        def make(target: Path) -> None:
            run([*compile_, "-O1", _join(target / "runtime.cpp", names), "-o", "runtime.o"], target)

        names = sources("GLOBAL_FAST|GLOBAL_SLOW")
        return cached_build("runtime", (tools, switches, names), make) / "runtime.o"

    def compile_unit(name: str, names: list[str], optimisation: Sequence[str]) -> Path:
        unit = _join(objects / f"{name}.cpp", names)
        run([*compile_, *optimisation, unit, "-o", unit.with_suffix(".o")], folder)
        return unit.with_suffix(".o")

    jobs = min(host.processors(), _MOST_JOBS)
    fast = _share([objects / name for name in sources("CLASSES_FAST|SUPPORT_FAST")], jobs)
    fast[-1] += [name for name in recipe.files if name.endswith(".cpp")]
    steps = [partial(compile_unit, f"fast{n}", names, recipe.optimisation) for n, names in enumerate(fast)]
    steps += [partial(compile_unit, "slow", sources("CLASSES_SLOW|SUPPORT_SLOW"), ["-O0"]), compile_runtime]
    with ThreadPoolExecutor(jobs) as pool:
        compiled = list(pool.map(lambda step: step(), steps))
    run([*compiler, *compiled, "-o", recipe.product, "-pthread", *recipe.link_flags], folder)
    shutil.rmtree(objects)


def _share(sources: list[Path], jobs: int) -> list[list[str]]:
    """The sources' names in at most `jobs` groups of similar size, the smallest last."""
    sizes = {source.name: source.stat().st_size for source in sources}
    groups: list[list[str]] = [[] for _ in range(min(jobs, sum(sizes.values()) // _BYTES_PER_UNIT + 1))]
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        groups[-1].append(name)
        groups.sort(key=lambda group: -sum(sizes[member] for member in group))
    return groups


def _join(unit: Path, names: list[str]) -> Path:
    unit.write_text("".join(f'#include "{name}"\n' for name in names))
    return unit
