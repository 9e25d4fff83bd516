"""Stored files still open, and commands keep their flags and their JSON's keys."""

import csv
import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from disc.methods import load_method
from disc_cli.main import main
from released.promises import SAMPLES, lost_keys, released_json

FLAGS = json.loads((SAMPLES / "flags.json").read_text())
DIT = "--model dit --config tiny"


@pytest.fixture
def figures(disc):
    def run(line):
        done = disc(f"{line} --json now.json")
        assert done.status == 0, done.err
        return json.loads(Path("now.json").read_text())

    return run


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit) as left:
        main([command, "--help"])
    assert left.value.code == 0
    assert set(FLAGS[command]) <= set(re.findall(r"-[-\w]+", capsys.readouterr().out))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("generate", f"generate {DIT} --steps 3 --method method.toml --backend rtl --check"),
        ("generate-golden", "generate --model dit --steps 3 --method fmdq"),
        ("compare", f"compare {DIT} --steps 1 --backends float golden"),
        ("estimate", f"estimate {DIT} --steps 3 --method method.toml --technology technology.toml"),
        ("estimate-trace", "estimate --trace traces/dstar.safetensors --config tiny"),
        (
            "tune",
            f"tune {DIT} --steps 3 --guidance 1 --psnr 5 --methods ctr --seeds 1 --trials 2 --backend float",
        ),
        pytest.param(
            "report",
            f"compare {DIT} --steps 2 --guidance 1 --backend float --report report.html",
            marks=pytest.mark.slow,
        ),
        pytest.param("bench", "bench awkward", marks=pytest.mark.slow),
    ],
)
def test_json_keeps_its_keys(figures, name, line):
    assert lost_keys(released_json(name), figures(line)) == []


def test_a_baseline_opens_and_the_savings_keep_their_keys(disc):
    assert disc("reproduce savings --baseline json/baseline.json -o out").status == 0
    released = released_json("reproduce")
    released["tables"] = {"savings": released["tables"]["savings"]}
    assert lost_keys(released, json.loads(Path("out/results.json").read_text())) == []


def test_a_picture_in_floats_is_the_same(disc):
    line = "generate --model pixart --prompt-embeds prompt.safetensors --steps 2 --backend float"
    assert disc(f"{line} --latents now.npy").status == 0
    np.testing.assert_allclose(np.load("now.npy"), np.load("float.npy"), atol=1e-4, strict=True)


@pytest.mark.parametrize("file", ["method.toml", "tuned.toml", "method-2.toml"])
def test_a_method_file_opens_whole(figures, file):
    lines = re.findall(r"^([\w.]+) = (.*)", Path(file).read_text(), re.M)
    stored = {key: json.loads(value) for key, value in lines if key != "version"}
    found = figures(f"generate --model dit --steps 3 --backend float --method {file}")
    assert found["method"] == stored.pop("method") and stored.items() <= found["settings"].items()


@pytest.mark.parametrize(
    ("version", "state"), [("", "exact"), ("version = 1", "exact"), ("version = 2", "short")]
)
def test_an_older_method_file_keeps_dstars_exact_sums(tmp_path, version, state):
    (path := tmp_path / "dstar.toml").write_text(f'{version}\nmethod = "dstar"')
    assert load_method(path).values.get("fmdq.state", "short") == state


def test_every_entry_of_a_technology_file_counts(figures):
    """With every cost and the clock doubled, the time halves and the area doubles."""
    text = Path("technology.toml").read_text()
    entries = tomllib.loads(text)
    doubled = re.sub(r"^value = (.*)", lambda line: f"value = {2 * float(line[1])}", text, flags=re.M)
    Path("doubled.toml").write_text(doubled)
    line = "estimate --model dit/transformer/config.json --steps 1 --config tiny --technology"
    once, twice = figures(f"{line} technology.toml"), figures(f"{line} doubled.toml")
    assert once["technology"] == entries["name"]
    assert once["seconds"] == pytest.approx(once["cycles"] / 1e9 / entries["clock_ghz"]["value"])
    assert twice["seconds"] == pytest.approx(once["seconds"] / 2)
    assert twice["area_mm2"] == pytest.approx(2 * once["area_mm2"])
    assert twice["joules_by_unit"]["DRAM"] == pytest.approx(2 * once["joules_by_unit"]["DRAM"])


def test_a_technology_file_of_version_2_prices_each_ram(figures):
    line = "estimate --model dit/transformer/config.json --steps 1 --config tiny --technology"
    flat, priced = figures(f"{line} technology.toml"), figures(f"{line} technology-2.toml")
    assert priced["cycles"] == flat["cycles"]
    assert priced["area_mm2"] > 1.1 * flat["area_mm2"]


@pytest.mark.parametrize("method", ["disc", "dstar", "fast"])
def test_a_trace_replays(figures, method):
    released, now = (
        released_json(f"replay-{method}"),
        figures(f"replay traces/{method}.safetensors --config tiny"),
    )
    assert now["equal"] and now["run"] == released["run"] and lost_keys(released, now) == []
    for before, after in zip(released["passes"], now["passes"], strict=True):
        assert (after["step"], after["tokens_computed"]) == (before["step"], before["tokens_computed"])
        assert after["macs_executed"] == pytest.approx(before["macs_executed"], rel=0.05)
        assert after["update_error"] < 1.5 * before["update_error"]


def test_a_trace_of_version_3_keeps_its_summary(disc):
    done = disc("estimate --trace traces/version3.safetensors --config tiny")
    assert done.status == 0 and "capture" not in done.err


def test_a_sweep_resumes(disc):
    def table():
        return {row["point"]: row for row in csv.DictReader(Path("sweep.csv").read_text().splitlines())}

    released = table()
    legal = {point for point, row in released.items() if not row["error"]}
    line = (
        "sweep --model dit/transformer/config.json --steps 3 --config tiny --methods dense disc "
        "--tokens-reused 0.5 --attention-sparsity 0.5 --jobs 1 -o sweep.csv --vary"
    )
    for lanes in ("lanes=8", "lanes=4,5"):
        done = disc(line, lanes)
        assert done.status == 0, done.err
        assert table().keys() >= legal | {"method=dense lanes=8", "method=disc lanes=8"}
    for point in legal:
        assert released[point].keys() <= table()[point].keys()
        assert float(table()[point]["cycles"]) == pytest.approx(float(released[point]["cycles"]), rel=0.25)
