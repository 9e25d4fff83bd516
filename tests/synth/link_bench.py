"""A bench for test_link.py: damaged commands into the board's end of the link, beside a model of it."""

import binascii
import random

import cocotb
from cocotb.triggers import ClockCycles, RisingEdge

from damage import damaged
from disc.device.board.protocol import HEADER, SILENCE_SECONDS, Command, Reply
from disc_sim.benches.bench import parameters, start
from disc_sim.benches.streams import Sink, Source
from disc_synth.board.sdram import ACCESS, ANSWER, MEMORY_BYTES, WORD_BYTES

LONGEST_ANSWER = 300
REGISTER = bytes([1, 2, 3, 4])
REFUSED_BIT = 4  # of a register's address


def answers(stream, memory):
    """What the board sends for these bytes, if silence follows. It changes `memory`."""
    sent = b""
    while stream:
        if stream[0] not in list(Command):
            stream = stream[1:]
            continue
        if len(stream) < HEADER.size:
            break
        command, address, length = HEADER.unpack_from(stream)
        end = HEADER.size + length * (command in (Command.WRITE_MEMORY, Command.WRITE_REGISTER))
        request, stream, body = stream[:end], stream[end:], b""
        places = [(address + index) % MEMORY_BYTES for index in range(length)]
        if command == Command.WRITE_MEMORY:
            memory.update(zip(places, request[HEADER.size :], strict=False))
        elif command == Command.READ_MEMORY:
            body = bytes(memory.get(place, 0) for place in places)
        elif command != Command.WRITE_REGISTER:
            value = MEMORY_BYTES.to_bytes(4, "little") if command == Command.RESET else REGISTER
            body = value.ljust(length, b"\0")[:length]
        if len(request) < end:
            break
        refused = command in (Command.READ_REGISTER, Command.WRITE_REGISTER) and address & REFUSED_BIT
        body += bytes([Reply.REFUSED if refused else Reply.DONE])
        sent += body + binascii.crc_hqx(request + body, 0).to_bytes(2, "little")
    return sent


async def serve(dut, memory):
    for name in ("accesses__ready", "registers__awready", "registers__wready", "registers__arready"):
        dut[name].value = 1
    dut.registers__rdata.value = int.from_bytes(REGISTER, "little")
    while True:
        await RisingEdge(dut.clk)
        for request, response in (("ar", "r"), ("aw", "b")):
            dut[f"registers__{response}valid"].value = dut[f"registers__{request}valid"].value
            dut[f"registers__{response}resp"].value = 2 * bool(
                int(dut[f"registers__{request}addr"].value) & REFUSED_BIT
            )
        dut.answer.value = 0
        if dut.accesses__valid.value:
            access = ACCESS.from_bits(int(dut.accesses__payload.value))
            places = range(WORD_BYTES * access.word, WORD_BYTES * (access.word + 1))
            for index, place in enumerate(places):
                if access.write and access.strobes >> index & 1:
                    memory[place] = access.data >> 8 * index & 0xFF
            word = int.from_bytes(bytes(memory.get(place, 0) for place in places), "little")
            dut.answer.value = ANSWER.const({"valid": not access.write, "data": word, "by_host": 1}).as_bits()


def request(pick):
    command = pick.choice(list(Command))
    length = pick.randint(0, 12) if command in (Command.READ_MEMORY, Command.WRITE_MEMORY) else 4
    is_write = command in (Command.WRITE_MEMORY, Command.WRITE_REGISTER)
    return HEADER.pack(command, pick.randrange(-8, 24) % MEMORY_BYTES, length) + pick.randbytes(
        length * is_write
    )


@cocotb.test()
async def answers_or_drops_every_stream(dut):
    await start(dut)
    memory, modelled, answered = {}, {}, 0
    cocotb.start_soon(serve(dut, memory))
    source, sink = Source(dut, "received", gap=0.3), Sink(dut, "sent", stall=0.3)
    for seed in parameters()["seeds"]:
        pick = random.Random(seed)
        stream = damaged(b"".join(request(pick) for _ in range(3)), pick)
        if len(answers(stream, dict(modelled))) > LONGEST_ANSWER:
            continue
        expected = answers(stream, modelled)
        await source.send(stream)
        assert bytes(await sink.receive(len(expected))) == expected, f"seed {seed}"
        await ClockCycles(dut.clk, 10 + int(SILENCE_SECONDS * parameters()["hertz"]))
        assert not sink.items and memory == modelled, f"seed {seed}"
        answered += bool(expected)
    assert answered > len(parameters()["seeds"]) / 2
