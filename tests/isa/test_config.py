import codecs
from dataclasses import replace

import pytest

from disc.config import KIB, PRESETS, Config, load_config
from disc.errors import UserError
from disc.host.settings import read_toml


@pytest.mark.parametrize("name", PRESETS)
def test_buffers_fill_the_memory_without_exceeding_it(name):
    config = PRESETS[name]
    assert 0.9 * config.memory < config.geometry.total_bytes <= config.memory


def test_presets_have_the_promised_sizes():
    multipliers = {name: config.multipliers for name, config in PRESETS.items()}
    chips = {"disc-chip": 155_648, "dstar-chip": 131_072}
    assert multipliers == {"tiny": 32, "fpga": 64, "small": 256, "kv260": 1024, "paper": 4096, **chips}
    assert (PRESETS["small"].memory, PRESETS["small"].bus_bits) == (320 * KIB, 256)


def test_id_follows_what_programs_depend_on():
    small = PRESETS["small"]
    others = (
        replace(small, memory=200 * KIB),
        *(replace(small, cores=2, multicast=each) for each in (True, False)),
    )
    assert len({config.id for config in [*PRESETS.values(), *others]}) == len(PRESETS) + len(others)
    assert replace(small, hash="range").id == small.id


TEXT = 'Preset = "FPGA"\r\nLANES = 4\r\nmemory = "96 KiB"\r\nhash = "Modulo"\r\n'


@pytest.mark.parametrize("raw", [TEXT.encode(), codecs.BOM_UTF8 + TEXT.encode(), TEXT.encode("utf-16")])
def test_file_is_read_as_people_save_it(tmp_path, raw):
    path = tmp_path / "my device.toml"
    path.write_bytes(raw)
    assert load_config(path) == replace(PRESETS["fpga"], lanes=4, memory=96 * KIB, hash="modulo")


def test_values_need_no_quotes_and_no_lower_case(tmp_path):
    path = tmp_path / "device.toml"
    path.write_text("preset = Tiny\nmemory = 96 KiB  # roomy\nSAR = False\nslicing=TRUE\nlanes = 0x8\n")
    assert load_config(path) == replace(PRESETS["tiny"], lanes=8, memory=96 * KIB, sar=False)


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ('version = "1"', {}),
        ("version = 1.0", {}),
        ("slicing = off\nsar = No", {"slicing": False, "sar": False}),
        ('preset = fpga\nslicing = on\nsar = "true"', vars(replace(PRESETS["fpga"], slicing=True, sar=True))),
        ("cores = 2\nscratchpad = none\nports = cores", {"cores": 2, "scratchpad": 0}),
        (
            'bus_bits = 1,024\nlanes = "8"\nmemory = 1,024 KiB',
            {"bus_bits": 1024, "lanes": 8, "memory": KIB**2},
        ),
        ("hash\xa0=\xa0“range”  # pasted", {"hash": "range"}),
    ],
)
def test_values_may_be_spelt_as_in_the_manual(tmp_path, text, changes):
    path = tmp_path / "device.toml"
    path.write_text(text, "utf-8")
    assert load_config(path) == Config(**changes)


def test_tables_whose_names_differ_in_case_are_one(tmp_path):
    path = tmp_path / "method.toml"
    path.write_text('FMDQ.step = 0.1\nfmdq.layers = "all"')
    assert read_toml(path, "file") == {"fmdq": {"step": 0.1, "layers": "all"}}
    path.write_text("FMDQ.step = 0.1\nfmdq.Step = 0.2")
    with pytest.raises(UserError, match=r"fmdq\.step is set twice"):
        read_toml(path, "file")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lanes = 12", "lanes is 12; give a power of two"),
        ("lanes = 0", "lanes is 0"),
        ("width = 20", "multiple of 8"),
        ("width = 16.0", "whole number"),
        ("lanes = true", "whole number"),
        ("slicing = 1", "true or false"),
        ("lane = 8", "did you mean 'lanes'"),
        ('hash = "mod"', "did you mean 'modulo'"),
        ("hash = [1]", "unknown hash"),
        ('memory = "4 KiB"', r'give "\d+ KiB"'),
        ('memory = "plenty"', "256 KiB"),
        ("version = 2", "upgrade"),
        ("version = one", "write version = 1"),
        ("memory = 1,5 MiB", "256 KiB"),
        ("slicing = maybe", "true or false"),
        ('preset = "huge"', "unknown preset"),
        ("lanes = 4\nLanes = 8", "set twice"),
        ("lanes = 1 6", "whole number"),
        ("lanes: 4", "not valid TOML"),
    ],
)
def test_illegal_file_names_cause_and_cure(tmp_path, text, message):
    path = tmp_path / "device.toml"
    path.write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(path)


def test_unknown_name_and_missing_file():
    with pytest.raises(UserError, match="did you mean 'small'"):
        load_config("smal")
    with pytest.raises(UserError, match="cannot read"):
        load_config("missing.toml")


def test_the_minimum_memory_that_an_error_names_is_legal():
    with pytest.raises(UserError) as error:
        Config(lanes=64, width=72, memory=1)
    least = int(str(error.value).split('"')[1].split()[0])
    assert Config(lanes=64, width=72, memory=least * KIB).geometry.tile_rows >= 1


@pytest.mark.parametrize("written", ["0b0010", "0010", '"0010"', "2"])
def test_axi_attributes_are_read_as_the_specification_writes_them(tmp_path, written):
    (path := tmp_path / "soc.toml").write_text(f"axi_cache = {written}\naxi_prot = 010\naddress_bits = 32")
    config = load_config(path)
    assert (config.axi_cache, config.axi_prot, config.reach_bits) == (2, 2, 32)
    assert config.id == Config().id


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("address_bits", 31, "32 to 64"),
        ("id_bits", 0, "1 to 32"),
        ("axi_cache", 1111, "4 bits, such as 0b0010"),
        ("axi_cache", 0b0100, "reserves"),
        ("axi_prot", 10, "3 bits, such as 0b010"),
    ],
)
def test_ports_that_axi_does_not_allow_are_refused(key, value, message):
    with pytest.raises(UserError, match=message):
        Config(**{key: value})


def test_multicast_needs_a_port_for_each_core():
    with pytest.raises(UserError, match="port for each core"):
        Config(cores=4, ports=2, multicast=True)
    assert Config(cores=4, multicast=True).id != Config(cores=4).id
