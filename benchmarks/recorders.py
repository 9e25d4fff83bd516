"""Each figure of the manual: what kind it is, its commands, and how their JSON becomes its table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from reporting import Table

from disc.config import PRESETS

Run = Callable[..., Any]
"""Runs a command and gives its JSON. A second argument names the file, if the command chooses it."""

COUNTED, MODELLED, SYNTHESISED, MEASURED = "Counted in RTL", "Modelled", "Synthesised", "Measured"


@dataclass(frozen=True)
class Figure:
    kind: str
    recorder: Callable[[Run], Table]
    timed: bool = False
    """Whether it depends on the processor, which is then recorded too."""
    kept: bool = False
    """A baseline, which is recorded only by name."""


def _tables(*commands: str) -> Callable[[Run], Table]:
    """For benchmarks, whose JSON is a table already."""
    return lambda run: {row: cells for command in commands for row, cells in run(command).items()}


def _utilisation(run: Run) -> Table:
    rows = run("disc bench block attention heads picture awkward disc-demo disc-text latency paper")["rows"]
    return {
        f"`{name}`": {"Work": row["work"], "Result, %": 100 * row["value"], "Beside": row["beside"]}
        for name, row in rows.items()
    }


def _family_blocks(run: Run) -> Table:
    rows = run("disc bench flux-joint flux-single sd3.5 latte")["rows"]
    return {
        f"`{name}`": {"Work": row["work"], "Cycles": row["cycles"], "Utilisation, %": 100 * row["value"]}
        for name, row in rows.items()
    }


def _system(run: Run) -> Table:
    table = {}
    for method, steps in (("dense", "3"), ("disc", "3"), ("fast", "6 --set fast.passes=3")):
        picture = f"--config fpga --height 16 --width 16 --guidance 2 --method {method} --steps {steps}"
        drawn = run(f"disc generate --backend soc --check {picture}")
        modelled = run(f"disc estimate --dram litedram {picture}")["cycles"]
        table[f"`{method}`, {drawn['steps']} steps"] = {
            "Accelerator's cycles": drawn["cycles"],
            "Estimated": modelled,
            "Error, %": 100 * (modelled / drawn["cycles"] - 1),
            "CPU's share of the time, %": 100 * drawn["cpu_share"],
            "Sampler's error, 10⁻⁶": 1e6 * drawn["sampler_error"],
        }
    return table


def _hashes(run: Run) -> Table:
    shares = run("disc bench sparse")["rows"]["sparse"]["details"]
    column = "Useful lane cycles, %"
    return {f"`{name}`": {column: 100 * share} for name, share in shares.items() if name != "sparsity"}


def _scale_sim(run: Run) -> Table:
    shares = run("disc bench scale-sim")["scale-sim"]
    names = {"os": "Output", "ws": "Weight", "is": "Input"}
    return {f"{names[key]} stationary": {"Utilisation, %": 100 * share} for key, share in shares.items()}


def _tradeoffs(run: Run) -> Table:
    run("disc compare --steps 50 --seeds 2 --report build/report.html --plot docs/tradeoff.svg")
    return {}


def _papers(run: Run) -> Table:
    tables = run("disc reproduce", "build/reproduce/results.json")["tables"]

    def span(table: str, *columns: str, method: str = "") -> list[float]:
        rows = (row for row in tables[table] if row["case"].endswith(method))
        return _range(row[column] for row in rows for column in columns)

    def over_gpu(method: str) -> dict[str, list[float]]:
        published = span("disc", "paper, least", "paper, most", method=method)
        return {"Published": published, "Ours": span("disc", "ours", method=method)}

    def over_dense(method: str) -> dict[str, list[float]]:
        return {"Ours": span("disc", "algorithm", method=method)}

    def both(table: str) -> dict[str, list[float]]:
        return {"Published": span(table, "paper"), "Ours": span(table, "ours")}

    many_steps = (row["algorithm"] for row in tables["fast"] if ", 4 steps" not in row["case"])
    return {
        "DiSC's 16 savings in work, %": {"Published": span("savings", "paper")}
        | {"Largest gap": max(map(abs, span("savings", "gap")))},
        "Dense over an A100": over_gpu(", dense"),
        "Dense over an A100 at its peak": {"Ours": span("disc", "over an A100 at its peak", method="dense")},
        "CTR over dense": over_dense(", CTR"),
        "CTR and ST over dense": over_dense(", CTR + ST"),
        "CTR and ST over an A100": over_gpu(", CTR + ST"),
        "DSTAR over an int8 array": both("dstar") | {"Without traffic": span("dstar", "without traffic")},
        "DSTAR over an A100": both("dstar-gpu"),
        "`fast` over dense, at 20 steps or more": {"Ours": _range(many_steps)},
    }


def _range(values: Iterable[float | None]) -> list[float]:
    known = [value for value in values if value is not None]
    return [min(known), max(known)]


def _ecp5(run: Run) -> Table:
    found = run("disc synth --target ecp5")
    names = {"luts": "LUTs", "flip_flops": "Flip-flops", "block_rams": "Block RAMs", "dsps": "DSPs"}
    used, room = ({names[key]: found[part][key] for key in names} for part in ("resources", "available"))
    return {"Used by `fpga`": used | {"Highest clock, MHz": found["fmax_mhz"]}, "In the 85F": room}


def _xilinx(run: Run) -> Table:
    cells = run("disc synth --target xilinx --family xc7")["resources"]
    counts = {"LUTs": cells["luts"], "Of these, logic": cells.get("logic_luts")}
    counts |= {"Flip-flops": cells["flip_flops"], "DSPs": cells["dsps"]}
    return {"`small`": counts | {"Block RAMs of 36 Kib": cells["block_rams_36k"]}}


def _ultrascale(run: Run) -> Table:
    found = run("disc synth --target xilinx --config kv260")
    return {
        name: {
            "Count": unit.get("instances"),
            "LUTs": unit["luts"],
            "Of these, memory or shifting": unit["memory_luts"] + unit["shift_registers"] or None,
            "Flip-flops": unit["flip_flops"],
            "DSPs": unit["dsps"] or None,
            "Block RAMs of 36 Kib": unit["block_rams_36k"] + unit["block_rams_18k"] / 2 or None,
            "UltraRAMs": unit["ultra_rams"] or None,
        }
        for name, unit in (found["units"] | {"all": found["resources"]}).items()
    }


def _synthesised(run: Run) -> Any:
    return run("disc synth --target asic --json build/asic.json", "build/asic.json")


def _asic(run: Run) -> Table:
    whole = _synthesised(run)
    return {
        name: {
            "Count": unit.get("instances"),
            "Logic, mm²": unit["area_mm2"],
            "SRAM, KiB": unit["sram_bytes"] / 1024 or None,
            "Delay, ns": unit["delay_ns"],
            "Power, mW": unit["power_mw"],
        }
        for name, unit in (whole["units"] | {"all": whole}).items()
    }


def _switches(run: Run) -> Table:
    return {
        f"`{name}`": {"Logic, mm²": cost["area_mm2"], "Share of the logic, %": 100 * cost["share_of_logic"]}
        for name, cost in _synthesised(run)["costs"].items()
    }


_TIMED = [f"python benchmarks/area_check.py {name}" for name in PRESETS]
_PEERS = {
    "AMD DPU B512": {"Multipliers": 256, "LUTs": 20_177, "DSPs": 98},
    "AMD DPU B4096": {"Multipliers": 2048, "LUTs": 40_865, "DSPs": 642},
    "DSTAR": {
        "Multipliers": 131_072,
        "Area, mm²": 176.75,
        "TOPS/mm²": 1.48,
        "TOPS/W": 2.2,
        "Clock, GHz": 1.0,
    },
}
"""Published in AMD's PG338 v1.2 and in arXiv 2607.15846."""


def _presets(run: Run) -> Table:
    table = run("python benchmarks/presets.py")
    for name, row in _tables(*_TIMED)(run).items():
        table[name]["Clock, GHz"] = 1 / row["Longest path, ns"]
    for name in (name for name, config in PRESETS.items() if config.cores == 1):
        cells = run(f"disc synth --target xilinx --config {name}")["resources"]
        table[f"`{name}`"] |= {"LUTs": cells["luts"], "DSPs": cells["dsps"]}
    return table | _PEERS


def _kv260_speed(run: Run) -> Table:
    found = run(
        "disc estimate --model dit-xl-256 --config kv260 --dram ddr4 --technology benchmarks/250mhz.toml"
    )
    row = {"Steps": found["steps"], "Seconds": found["seconds"], "Utilisation, %": 100 * found["utilisation"]}
    return {"DiT-XL 256, dense": row | {"GB/s": found["dram_gb_per_second"]}}


def _cold_start(run: Run) -> Table:
    demo = run("python benchmarks/cold_start.py --json build/cold.json make demo", "build/cold.json")
    return run("python benchmarks/cold_start.py") | demo


_GOLDEN = "python benchmarks/quality.py golden --models"
_EVALUATION = "python benchmarks/evaluation.py --models"
_MUTANTS = "python tests/strength/mutants.py"
_HEADLINE = "python benchmarks/fast/headline.py --model"

FIGURES = {
    "golden-quality": Figure(
        MEASURED,
        _tables(f"{_GOLDEN} demo-flux demo", f"{_GOLDEN} demo-text --seeds 4", f"{_GOLDEN} demo-video"),
    ),
    "method-quality": Figure(MEASURED, _tables("python benchmarks/quality.py methods")),
    "ctr-threshold": Figure(MEASURED, _tables("python benchmarks/quality.py ctr --seeds 3")),
    "fmdq-state": Figure(MEASURED, _tables("python benchmarks/quality.py state --seeds 3")),
    "fmdq-groups": Figure(MEASURED, _tables("python benchmarks/quality.py groups")),
    "fast": Figure(
        "Quality measured and cycles modelled",
        _tables(
            f"{_HEADLINE} demo --steps 50 --rival-seeds 6",
            f"{_HEADLINE} demo-text --steps 50 --rival-seeds 3",
            f"{_HEADLINE} demo --steps 20 --rival-seeds 6",
            f"{_HEADLINE} demo-text --steps 20 --rival-seeds 2",
            f"{_HEADLINE} demo-flux --steps 28 --rival-seeds 4",
            f"{_HEADLINE} demo-video --steps 28 --rival-seeds 2",
        ),
    ),
    "fast-samplers": Figure(
        "Quality measured and cycles modelled",
        _tables(*(f"{_HEADLINE} demo --steps 20 --sampler {each}" for each in ("karras", "ancestral"))),
    ),
    "fast-ablation": Figure(
        "Quality measured and cycles modelled", _tables("python benchmarks/fast/ablation.py --steps 20")
    ),
    "fast-chip": Figure(MODELLED, _tables("python benchmarks/fast/chip.py")),
    "fast-counted": Figure(COUNTED, _tables("python benchmarks/fast/counted.py")),
    "tradeoffs": Figure("Quality measured and cycles modelled", _tradeoffs),
    "evaluation": Figure(
        "Quality measured and cycles modelled",
        _tables(
            f"{_EVALUATION} demo",
            f"{_EVALUATION} demo-text --seeds 1",
            f"{_EVALUATION} demo-flux --seeds 10",
            f"{_EVALUATION} demo-video --seeds 3",
        ),
    ),
    "utilisation": Figure(COUNTED, _utilisation),
    "family-blocks": Figure(COUNTED, _family_blocks),
    "hashes": Figure(COUNTED, _hashes),
    "scale-sim": Figure("Modelled by SCALE-Sim 3.0.0", _scale_sim),
    "cores": Figure(COUNTED, _tables("python benchmarks/cores.py 4")),
    "chip-methods": Figure(
        MODELLED, _tables(*(f"python benchmarks/chip_methods.py {method}" for method in ("disc", "dstar")))
    ),
    "chip-cores": Figure(
        COUNTED,
        _tables(
            *(
                f"python benchmarks/chip_cores.py {cores}"
                for cores in ("disc-chip 1", "disc-chip 2", "dstar-chip 1", "dstar-chip 4")
            )
        ),
    ),
    "fmdq-widths": Figure(COUNTED, _tables("python benchmarks/dstar.py widths")),
    "dstar": Figure(COUNTED, _tables("python benchmarks/dstar.py picture")),
    "dstar-modelled": Figure(MODELLED, _tables("python benchmarks/dstar.py modelled")),
    "papers": Figure("Ours are modelled, and the others published in DiSC's and DSTAR's papers", _papers),
    "paper-shape": Figure(MODELLED, _tables("python benchmarks/paper_shape.py")),
    "baseline-chips": Figure(MODELLED, _tables("python benchmarks/chips.py"), kept=True),
    "cycle-error": Figure("Modelled against counted in RTL", _tables("python benchmarks/estimate_error.py")),
    "trace-error": Figure(MODELLED, _tables("python benchmarks/trace_error.py")),
    "ecp5": Figure("Synthesised and routed", _ecp5),
    "system": Figure("Counted in RTL, and estimated by the cycle model", _system),
    "board-parts": Figure(SYNTHESISED, _tables("python benchmarks/board_parts.py")),
    "xilinx": Figure(SYNTHESISED, _xilinx),
    "ultrascale": Figure(SYNTHESISED, _ultrascale),
    "asic": Figure(SYNTHESISED, _asic),
    "switches": Figure(SYNTHESISED, _switches),
    "area-error": Figure("Modelled against synthesised", _tables(*_TIMED)),
    "energy-events": Figure(
        "Modelled against counted in RTL", _tables("python benchmarks/energy_events.py dstar-chip dstar")
    ),
    "presets": Figure(
        "Area and TOPS are modelled, clocks, LUTs and DSPs synthesised, and the peers' published", _presets
    ),
    "kv260": Figure(MODELLED, _kv260_speed),
    "golden-speed": Figure(MEASURED, _tables("python benchmarks/golden_speed.py"), timed=True),
    "compile-speed": Figure(MEASURED, _tables("python benchmarks/compile_speed.py"), timed=True),
    "simulation-speed": Figure(
        MEASURED, _tables("python benchmarks/simulation_speed.py --against 5b70224"), timed=True
    ),
    "scaling": Figure(MEASURED, _tables("python benchmarks/scaling.py"), timed=True),
    "change-check": Figure(MEASURED, _tables("python benchmarks/change_check.py"), timed=True),
    "streaming": Figure(MEASURED, _tables("python benchmarks/streaming.py"), timed=True),
    "cold-start": Figure(MEASURED, _cold_start),
    "test-strength": Figure(
        MEASURED, _tables("python tests/strength/lines.py", _MUTANTS, f"{_MUTANTS} --seed 7919")
    ),
}
