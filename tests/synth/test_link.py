"""Both ends of the board's serial link, on damaged bytes."""

import binascii
import random
from collections import Counter

import pytest

from damage import damaged
from disc.device.board import connection, protocol
from disc.device.board.connection import Connection
from disc.device.board.protocol import HEADER, Reply
from disc.errors import DeviceError, UserError
from disc_sim.benches.runner import run_bench
from disc_synth.board.link import HostLink

HERTZ = 400  # so that a silence is short


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 3000), marks=pytest.mark.slow)], ids=str
)
def test_the_board_answers_or_drops_damaged_commands(seeds):
    run_bench(HostLink(HERTZ), "synth.link_bench", {"hertz": HERTZ, "seeds": seeds})


class NoisyPort:
    """A board whose every byte is its address. A third of its answers are damaged."""

    def __init__(self, pick):
        self.pick, self.waiting = pick, b""

    def write(self, request):
        _, address, length = HEADER.unpack(request)
        body = bytes([*range(address, address + length), Reply.DONE])
        answer = body + binascii.crc_hqx(request + body, 0).to_bytes(2, "little")
        self.waiting += damaged(answer, self.pick) if self.pick.random() < 1 / 3 else answer

    def read(self, size):
        taken, self.waiting = self.waiting[:size], self.waiting[size:]
        return taken

    def reset_input_buffer(self):
        self.waiting = b""

    close = reset_input_buffer


def test_the_host_takes_the_right_bytes_or_names_the_link(monkeypatch):
    monkeypatch.setattr(protocol, "SILENCE_SECONDS", 0)
    outcomes = Counter()
    for pick in map(random.Random, range(3000)):
        monkeypatch.setattr(connection.serial, "Serial", lambda *_, pick=pick, **__: NoisyPort(pick))
        try:
            link = Connection("the port")
            for address, size in ((pick.randrange(200), pick.randint(1, 40)) for _ in range(2)):
                assert link.read(address, size) == bytes(range(address, address + size))
            outcomes["right"] += 1
        except (DeviceError, UserError) as error:
            assert "the port" in str(error)
            outcomes[str(error)] += 1
    assert len(outcomes) == 4 and min(outcomes.values()) > 100, outcomes
