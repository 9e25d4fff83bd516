import json
import re
import shutil
from pathlib import Path

import pytest

from disc.config import PRESETS
from disc.errors import UserError
from disc_sim.design import cached_verilog
from disc_synth import ecp5, routing, xilinx
from disc_synth.asic.mapping import CELLS, NETLIST, RAM_PINS
from disc_synth.tools import find_tool
from disc_synth.units import census
from released.promises import lost_keys, released_json


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--target ecp", "did you mean"),
        ("--board icestick", "ulx3s"),
        ("--config small", "DSP multipliers of 156"),
        ("--target xilinx --seed 2", "only to --target ecp5"),
        ("--family xc7", "only to --target xilinx"),
        ("--target xilinx --family zynq", "xcup"),
        ("--liberty cells.lib", "only to --target asic"),
        ("--target asic --liberty missing.lib", "cannot read missing.lib"),
        ("--target asic --liberty /dev/null", "no buffer"),
    ],
)
def test_refusals(disc, line, message):
    done = disc(f"synth {line} --json figures.json")
    assert done.status == 2 and message in done.err and not Path("figures.json").exists()


def test_a_missing_tool_is_named(disc, monkeypatch):
    monkeypatch.setenv("NEXTPNR_ECP5", "no-such-program")
    assert "NEXTPNR_ECP5 names 'no-such-program'" in disc("synth").err
    Path("cells.lib").write_text('cell(BUF) { area : 1; pin(A) {} pin(Y) { function : "A"; } }')
    monkeypatch.setenv("PATH", "")
    assert "apt install opensta" in disc("synth --target asic --liberty cells.lib").err


def test_a_design_that_does_not_fit_names_the_resource():
    routing.check_fit("Info: \t TRELLIS_COMB:   61101/  83640    73%")
    with pytest.raises(UserError, match=r"needs 115 dsps \(MULT18X18D\) of 72"):
        routing.check_fit("Info: \t DP16KD:  103/  108    95%\nInfo: \t MULT18X18D:  115/   72   159%")


def test_a_missed_clock_names_the_path():
    steps = [
        {"delay": 0.5, "to": {"cell": "core.sequencer.position_TRELLIS_FF_Q"}},
        {"delay": 19.5, "net": "core.sequencer.position[3]", "to": {"cell": "core.dma.beat_TRELLIS_FF_Q"}},
    ]
    report = {
        "fmax": {"clk": {"achieved": 50.0}},
        "critical_paths": [{"from": "posedge clk", "to": "posedge clk", "path": steps}],
    }
    with pytest.raises(
        UserError, match=r"50.0 of 60 MHz, on the path from core.sequencer.position.* core.dma.beat"
    ):
        ecp5.read_report(report)


def test_the_census_finds_the_units_and_the_memory():
    config = PRESETS["tiny"]
    instances, bits = census(cached_verilog(config))
    assert (instances["disc_lane"], instances["disc_vector_element"], instances["disc_dma"]) == (4, 8, 1)
    assert bits.total() / 8 == pytest.approx(config.geometry.total_bytes, rel=0.05)


def test_xilinxs_luts_include_memories_and_are_given_by_unit():
    figures = xilinx.tally(
        {
            "disc_top": {"disc_array": 2, "LUT2": 1, "$paramod$1\\disc_ram": 1},
            "disc_array": {"disc_lane": 3, "INV": 1, "URAM288": 1},
            "disc_lane": {"disc_lane_rounder": 1, "$paramod$1\\disc_ram": 2, "DSP48E2": 4},
            "disc_lane_rounder": {"LUT6": 10, "SRL16E": 1},
            "$paramod$1\\disc_ram": {"RAM32M16": 1},
        }
    )
    by_unit = {name: (unit["instances"], unit["luts"]) for name, unit in figures["units"].items()}
    assert by_unit == {"lanes": (6, 162), "rest of the array": (2, 2), "buffers and glue": (1, 9)}
    assert [figures["resources"][name] for name in ("luts", "lut_rams", "dsps", "ultra_rams")] == [
        173,
        13,
        24,
        2,
    ]


@pytest.mark.slow
def test_cells_that_cannot_be_fetched_are_named(disc, monkeypatch, tmp_path):
    monkeypatch.setenv("DISC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    done = disc("synth --target asic")
    assert done.status == 2 and "give --liberty" in done.err


def kept_keys(target, absent=()):
    """The figures, which have every key of the first release but those of the `absent` hardware."""
    figures = json.loads(Path("figures.json").read_text())
    lost = lost_keys(released_json(f"synth-{target}"), figures)
    assert [key for key in lost if not set(key.split("/")) & set(absent)] == []
    return figures


@pytest.mark.slow
def test_the_bitstream_meets_its_clock(disc):
    assert disc("synth --json figures.json").status == 0
    figures = kept_keys("ecp5")
    used = figures["resources"]
    assert figures["fmax_mhz"] >= 60 and used["dsps"] >= figures["multipliers"] >= 64
    assert used["block_rams"] * 18 * 1024 >= 8 * PRESETS["fpga"].geometry.total_bytes
    assert used["luts"] <= 41_500
    assert b"LFE5U-85F" in Path("build/ecp5/disc.bit").read_bytes()[:100]


@pytest.mark.slow
@pytest.mark.parametrize("option", ["", "--family xc7"])
def test_xilinx_has_its_memories_in_block_ram_and_its_multipliers_in_dsps(disc, option):
    assert disc(f"synth --target xilinx {option} --config fpga --json figures.json").status == 0
    figures = kept_keys("xilinx")
    used, lanes = figures["resources"], figures["units"]["lanes"]
    assert lanes["instances"] == 8 and lanes["dsps"] >= 64 and used["luts"] > used["logic_luts"]
    assert used["dsps"] >= 64 and 2 * used["block_rams_36k"] + used["block_rams_18k"] >= 50
    assert used["luts"] < 27_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "room"),
    [
        ("--config kv260", {"luts": 100_000, "dsps": 1248, "block_rams": 144, "ultra_rams": 64}),
        ("--family xc7", {"luts": 107_000, "logic_luts": 90_000, "dsps": 350}),
    ],
)
def test_xilinx_stays_within_its_room(disc, options, room):
    assert disc(f"synth --target xilinx {options} --json figures.json").status == 0
    used = kept_keys("xilinx")["resources"]
    used["block_rams"] = used["block_rams_36k"] + used["block_rams_18k"] / 2
    assert {name: used[name] for name in room if used[name] > room[name]} == {}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("sta"), reason="needs OpenSTA")
def test_asic_units_add_up_and_the_constraints_cover_every_port(disc):
    Path("two lanes.toml").write_text('preset = "tiny"\nlanes = 2\nslicing = false\n')
    assert disc("synth --target asic --json figures.json --config", "two lanes.toml").status == 0
    figures = kept_keys("asic", absent=("slicing", "slicer"))
    units = figures["units"].values()
    assert all(unit["area_mm2"] > 0 and 0 < unit["delay_ns"] < 100 for unit in units)
    assert sum(unit["power_mw"] for unit in units) == pytest.approx(figures["power_mw"], rel=0.05)
    assert (
        list(figures["costs"]) == ["sar", "sparse"] and 0 < figures["costs"]["sparse"]["share_of_logic"] < 0.3
    )

    assert disc("verilog -o ip --config", "two lanes.toml").status == 0
    for name in ("disc.sdc", "disc.xdc"):
        constraints = Path("ip", name).read_text()
        log = timed_with(constraints)
        assert "slack" in log and not re.search("Error|Warning", log), log
    assert "missing set_input_delay" in timed_with(constraints.replace("m_axi_rdata* ", ""))


def timed_with(constraints):
    """OpenSTA's report on the netlist that `disc synth` has left."""
    folder = Path("build/asic/work/whole")
    reads = [f"read_liberty {CELLS}", f"read_liberty {RAM_PINS}", f"read_verilog {NETLIST}"]
    # The check for endpoints is left out: it also reports those that are tied to a constant.
    check = "check_setup -no_input_delay -no_output_delay -no_clock -multiple_clock -loops"
    script = [*reads, "link_design disc_top", "read_sdc check.sdc", check, "report_checks", ""]
    (folder / "check.sdc").write_text(constraints)
    (folder / "check.tcl").write_text("\n".join(script))
    return find_tool("sta").run(["-no_init", "-no_splash", "-exit", "check.tcl"], folder, "check.log")
