"""Finds Verilator, and turns Verilog and a C++ harness into a program or a shared library.

`python -m disc_sim.verilator` installs Verilator into the cache folder unless a recent one is found.

The C++ compiler is called directly. Verilator's makefiles refuse paths with spaces, and would
compile its run-time library again for every design.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock

from disc.cache import cache_folder
from disc.errors import UserError
from disc_sim.builds import cached_build

OLDEST_VERSION = "5.036"  # what cocotb 2 needs
INSTALLED_VERSION = "5.052"

_CONDA_CLIENTS = ("micromamba", "mamba", "conda")
_VERILATOR_FLAGS = (
    *("--cc", "--prefix", "Vtop", "--Mdir", "objects", "--timescale", "1ns/1ns", "--no-timing"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style"),
)
_COMPILER_FLAGS = ("-std=gnu++17", "-fPIC", "-w", "-DVERILATOR=1")
_MOST_JOBS = 8
_BYTES_PER_UNIT = 1_000_000  # of C++; less than this is not worth parsing the headers again
_ERROR_LINES = 30


@dataclass(frozen=True)
class Verilator:
    program: Path
    version: str
    include: Path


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


def find() -> Verilator:
    """The Verilator on PATH if it is recent, else the one in the cache folder."""
    too_old = None
    for folders in (None, str(cache_folder() / "verilator" / "bin")):
        found = _inspect(shutil.which("verilator", path=folders))
        if found and float(found.version) >= float(OLDEST_VERSION):
            return found
        too_old = too_old or found
    cause = f"{too_old.program} is version {too_old.version}" if too_old else "it is not on PATH"
    raise UserError(
        f"simulation needs Verilator {OLDEST_VERSION} or later, and {cause}; "
        "put one on PATH, or run `python -m disc_sim.verilator` to get conda-forge's"
    )


def _inspect(launcher: str | None) -> Verilator | None:
    if launcher is None:
        return None
    # The launcher is a Perl script, and a minimal system has too little of Perl to run it.
    program = Path(shutil.which("verilator_bin", path=Path(launcher).parent) or launcher).absolute()
    try:
        banner = _run([program, "--version"])
        root = _run([program, "--getenv", "VERILATOR_ROOT"]).strip()
    except (OSError, RuntimeError):
        return None
    version = re.search(r"Verilator (\d+\.\d+)", banner)
    return Verilator(program, version[1], Path(root) / "include") if version else None


def install() -> Verilator:
    """As `find`, but installs conda-forge's build into the cache folder if there is no other."""
    try:
        return find()
    except UserError:
        client = next(filter(None, map(shutil.which, _CONDA_CLIENTS)), None)
    if client is None:
        raise UserError(
            f"found neither Verilator {OLDEST_VERSION} or later nor micromamba, mamba or conda to fetch it; "
            "install one of them (https://verilator.org/guide/latest/install.html)"
        )
    prefix = cache_folder() / "verilator"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    # Without its dependencies, which are a whole compiler, the package takes 49 MB.
    packages = [f"verilator={INSTALLED_VERSION}", *(["libstdcxx", "libgcc"] * (sys.platform == "linux"))]
    options = ["--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge"]
    with FileLock(prefix.with_suffix(".lock")):
        if _inspect(shutil.which("verilator", path=prefix / "bin")) is None:
            print(f"Installing Verilator {INSTALLED_VERSION} into {prefix}", file=sys.stderr)
            if subprocess.run([client, "create", *options, "--prefix", prefix, *packages]).returncode:
                raise UserError(
                    f"{client} could not install Verilator; check the network, or put one on PATH"
                )
    return find()


def find_compiler() -> list[str]:
    """The command in CXX, else the system's C++ compiler."""
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(chosen[0]):
            raise UserError(f"CXX names {chosen[0]!r}, which is not a program; correct it or unset it")
        return chosen
    for name in ("g++", "clang++", "c++"):
        if shutil.which(name):
            return [name]
    raise UserError("simulation needs a C++ compiler, and none is on PATH; install g++ (`apt install g++`)")


def build(recipe: Recipe) -> Path:
    """The linked product, from the cache if the same tools have built the same recipe before."""
    verilator, compiler = find(), find_compiler()
    tools = (verilator.version, _run([*compiler, "--version"]), _VERILATOR_FLAGS, _COMPILER_FLAGS)
    make = partial(_build, recipe, verilator, compiler, tools)
    return cached_build("model", (tools, recipe), make) / recipe.product


def _build(recipe: Recipe, verilator: Verilator, compiler: list[str], tools: object, folder: Path) -> None:
    for name, text in recipe.files.items():
        (folder / name).write_text(text)
    design = [name for suffix in (".vlt", ".v", ".sv") for name in recipe.files if name.endswith(suffix)]
    flags = [*_VERILATOR_FLAGS, "--top-module", recipe.top, *recipe.verilator_flags]
    _run([verilator.program, *flags, *design], folder)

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
            _run([*compile_, "-O1", _join(target / "runtime.cpp", names), "-o", "runtime.o"], target)

        names = sources("GLOBAL_FAST|GLOBAL_SLOW")
        return cached_build("runtime", (tools, switches, names), make) / "runtime.o"

    def compile_unit(name: str, names: list[str], optimisation: Sequence[str]) -> Path:
        unit = _join(objects / f"{name}.cpp", names)
        _run([*compile_, *optimisation, unit, "-o", unit.with_suffix(".o")], folder)
        return unit.with_suffix(".o")

    jobs = min(os.cpu_count() or 1, _MOST_JOBS)
    fast = _share([objects / name for name in sources("CLASSES_FAST|SUPPORT_FAST")], jobs)
    fast[-1] += [name for name in recipe.files if name.endswith(".cpp")]
    steps = [partial(compile_unit, f"fast{n}", names, recipe.optimisation) for n, names in enumerate(fast)]
    steps += [partial(compile_unit, "slow", sources("CLASSES_SLOW|SUPPORT_SLOW"), ["-O0"]), compile_runtime]
    with ThreadPoolExecutor(jobs) as pool:
        compiled = list(pool.map(lambda step: step(), steps))
    _run([*compiler, *compiled, "-o", recipe.product, "-pthread", *recipe.link_flags], folder)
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


def _run(command: Sequence[str | Path], folder: Path | None = None) -> str:
    # A VERILATOR_ROOT left over from another version would mix two versions' files.
    environment = dict(os.environ)
    if Path(command[0]).is_relative_to(cache_folder()):
        environment.pop("VERILATOR_ROOT", None)
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        errors = "\n".join((done.stderr or done.stdout).splitlines()[:_ERROR_LINES])
        raise RuntimeError(f"{Path(command[0]).name} failed in {folder or Path.cwd()}:\n{errors}")
    return done.stdout


if __name__ == "__main__":
    try:
        find_compiler()
        install()
    except UserError as error:
        sys.exit(f"error: {error}")
