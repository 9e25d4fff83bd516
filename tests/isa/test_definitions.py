from pathlib import Path

import numpy as np
import pytest

from disc.isa import instructions as isa
from disc.isa import manual
from disc.isa.hashes import HASHES
from disc.isa.registers import REGISTER_ADDRESS_BITS, REGISTER_MAP


@pytest.mark.parametrize("instruction", isa.INSTRUCTIONS.values(), ids=lambda each: each.name)
def test_fields_fit_and_survive_encoding(instruction):
    values = {
        name: (1 << bits) - 1 - index % 2 for index, (name, bits) in enumerate(instruction.fields.items())
    }
    word = instruction.encode(**values)
    assert word < 1 << isa.INSTRUCTION_BITS
    assert word % (1 << isa.OPCODE_BITS) == instruction.opcode != 0
    assert instruction.decode(word) == values
    for use in instruction.reads + instruction.writes:
        assert {use.when, use.unless} - {None} <= instruction.fields.keys()


def test_oversized_and_unknown_fields_are_refused():
    with pytest.raises(ValueError, match="chunks is 1024"):
        isa.MATMUL.encode(chunks=1024)
    with pytest.raises(ValueError, match="no field stride"):
        isa.MATMUL.encode(stride=1)


def test_registers_do_not_overlap():
    used = [register.offset + byte for register in REGISTER_MAP for byte in range(register.bits // 8)]
    assert len(set(used)) == len(used) and max(used) < 1 << REGISTER_ADDRESS_BITS


@pytest.mark.parametrize("name", HASHES)
def test_hash_gives_each_key_its_own_place(name):
    for lane_bits in range(1, 9):
        for slot_bits in range(9 - lane_bits):
            keys = np.arange(1 << lane_bits + slot_bits)
            for multiplier in range(1, 256, 2):
                bank, slot = HASHES[name](keys, lane_bits, slot_bits, multiplier)
                assert bank.max() < 1 << lane_bits
                np.testing.assert_array_equal(np.sort(slot << lane_bits | bank), keys)


def test_manual_is_current():
    page = (Path(__file__).parents[2] / "docs/isa.md").read_text("utf-8")
    assert all(table in page for table in manual.tables().values()), (
        "run python -m disc.isa.manual docs/isa.md"
    )
