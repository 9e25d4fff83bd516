"""The trained models on the RTL against golden: whole runs of four steps, through the command."""

import json

import pytest

from disc.isa.hashes import HASHES
from disc_cli.main import main

slow = pytest.mark.slow
FMDQ_WITH_DISC = "disc+fmdq"


def run(tmp_path, line, config="small", hash_name="multiplicative"):
    device, figures = tmp_path / "device.toml", tmp_path / "figures.json"
    device.write_text(f'preset = "{config}"\nhash = "{hash_name}"\n')
    common = [
        "--backend",
        "rtl",
        "--check",
        "--guidance",
        "1",
        "--config",
        str(device),
        "--json",
        str(figures),
    ]
    assert main(["generate", "--steps", "4", *line.split(), *common]) == 0
    found = json.loads(figures.read_text())
    assert found["equals_golden"] and sum(found["cycles_by_cause"].values()) == pytest.approx(found["cycles"])
    assert 0.97 < sum(found["bytes_by_kind"].values()) / found["dram_bytes"] <= 1  # the rest is instructions
    return found


@pytest.mark.parametrize("config", [pytest.param("tiny", marks=slow), "small"])
def test_disc(tmp_path, config):
    found = run(tmp_path, "--method disc", config)
    assert 0 < found["tokens_reused"] < 1 and 0 < found["attention_sparsity"] < 1
    useful = found["cycles_by_cause"]["useful"] * found["peak_macs_per_cycle"]
    assert useful == pytest.approx(found["macs_executed"], rel=0.01)  # patches are padded from 4 to 8


@slow
@pytest.mark.parametrize("method", ["dense", "ctr", "st", "fmdq", "sar", "dstar", FMDQ_WITH_DISC])
def test_the_other_methods(tmp_path, method):
    found = run(tmp_path, f"--method {method}")
    assert (found["macs_executed"] < found["macs_dense"]) == (method != "dense")


@slow
@pytest.mark.parametrize("name", list(HASHES)[1:])
def test_the_other_hashes(tmp_path, name):
    assert run(tmp_path, "--method disc", hash_name=name)["attention_sparsity"] > 0


def test_fast(tmp_path):
    found = run(tmp_path, "--method fast --set fast.passes=2")
    assert found["macs_executed"] < 0.6 * found["macs_dense"]


@slow
@pytest.mark.parametrize(
    ("method", "height"), [("fmdq", 32), ("sar", 32), ("dstar", 64), (FMDQ_WITH_DISC, 64)]
)
def test_demo_text(tmp_path, method, height):
    found = run(tmp_path, f"--model demo-text --method {method} --height {height}")
    assert found["macs_executed"] < found["macs_dense"]


@slow
def test_the_top_level_under_cocotbext_axi(tmp_path, capfd):
    """On the demo model's activations at an early, a middle and a late step."""
    trace = str(tmp_path / "trace.safetensors")
    assert main(["capture", "--steps", "20", "--layers", "1", "--at-steps", "0,10,19", "-o", trace]) == 0
    assert main(["replay", trace, "--harness", "cocotb"]) == 0
    assert "in every bit" in capfd.readouterr().out
