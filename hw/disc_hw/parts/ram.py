"""The two RAMs that every memory is made of, so that an ASIC flow replaces two files."""

from typing import Any

from amaranth import Array, ClockSignal, Instance, Module, Mux, Shape, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc_hw.parts.library import Library
from disc_hw.parts.pipeline import register

_FEWEST_WORDS = 32  # in a macro

_VERILOG = """\
// One write port and one read port. Read data follows its address by one cycle and holds while
// read_enable is low. Reading a word in the cycle that writes it may give anything.
module disc_ram #(
    parameter WIDTH = 8,
    parameter DEPTH = 2,
    parameter ADDRESS_WIDTH = 1
) (
    input  wire                     clk,
    input  wire                     write_enable,
    input  wire [ADDRESS_WIDTH-1:0] write_address,
    input  wire [WIDTH-1:0]         write_data,
    input  wire                     read_enable,
    input  wire [ADDRESS_WIDTH-1:0] read_address,
    output reg  [WIDTH-1:0]         read_data
);
  (* no_rw_check *) reg [WIDTH-1:0] words[0:DEPTH-1];

  always @(posedge clk) begin
    if (read_enable) read_data <= words[read_address];
    if (write_enable) words[write_address] <= write_data;
  end
endmodule
"""

_SINGLE_PORT_VERILOG = """\
// One port. Read data follows its address by one cycle and holds while enable is low. After a write
// it may be anything.
module disc_ram_single_port #(
    parameter WIDTH = 8,
    parameter DEPTH = 2,
    parameter ADDRESS_WIDTH = 1
) (
    input  wire                     clk,
    input  wire                     enable,
    input  wire                     write,
    input  wire [ADDRESS_WIDTH-1:0] address,
    input  wire [WIDTH-1:0]         write_data,
    output reg  [WIDTH-1:0]         read_data
);
  reg [WIDTH-1:0] words[0:DEPTH-1];

  always @(posedge clk) begin
    if (enable && write) words[address] <= write_data;
    if (enable && !write) read_data <= words[address];
  end
endmodule
"""


def _address(depth: int) -> Shape:
    return Shape.cast(range(max(depth, 2)))


def write_port(shape: ShapeLike, depth: int) -> wiring.Signature:
    """As the writer sees it."""
    return wiring.Signature({"enable": Out(1), "address": Out(_address(depth)), "data": Out(shape)})


def read_port(shape: ShapeLike, depth: int) -> wiring.Signature:
    """As the reader sees it."""
    return wiring.Signature({"enable": Out(1), "address": Out(_address(depth)), "data": In(shape)})


class Ram(wiring.Component):
    """`depth` words, uninitialised.

    Latency: 1 cycle; `read.data` holds while `read.enable` is low. Reading the word that is being
    written gives anything. Throughput: a read and a write each cycle. Back-pressure: none.
    """

    write: Any
    read: Any

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._depth = max(depth, 2)
        super().__init__({"write": In(write_port(shape, depth)), "read": In(read_port(shape, depth))})

    def elaborate(self, platform: Library) -> Instance:
        platform.written["disc_ram"] = _VERILOG
        return Instance(
            "disc_ram",
            p_WIDTH=len(Value.cast(self.write.data)),
            p_DEPTH=self._depth,
            p_ADDRESS_WIDTH=len(self.write.address),
            i_clk=ClockSignal(),
            i_write_enable=self.write.enable,
            i_write_address=self.write.address,
            i_write_data=Value.cast(self.write.data),
            i_read_enable=self.read.enable,
            i_read_address=self.read.address,
            o_read_data=Value.cast(self.read.data),
        )


class SinglePortRam(wiring.Component):
    """`depth` words, uninitialised, in about half the area of a `Ram`.

    Latency: 1 cycle; `read_data` holds until the next access. Throughput: a read or a `write` each cycle.
    Back-pressure: none.
    """

    enable: Signal
    write: Signal
    address: Signal
    write_data: Signal
    read_data: Signal

    def __init__(self, bits: int, depth: int) -> None:
        self._depth = max(depth, 2)
        inputs = {"enable": 1, "write": 1, "address": _address(depth), "write_data": bits}
        super().__init__({**{name: In(shape) for name, shape in inputs.items()}, "read_data": Out(bits)})

    def elaborate(self, platform: Library) -> Instance:
        platform.written["disc_ram_single_port"] = _SINGLE_PORT_VERILOG
        return Instance(
            "disc_ram_single_port",
            p_WIDTH=len(self.write_data),
            p_DEPTH=self._depth,
            p_ADDRESS_WIDTH=len(self.address),
            i_clk=ClockSignal(),
            i_enable=self.enable,
            i_write=self.write,
            i_address=self.address,
            i_write_data=self.write_data,
            o_read_data=self.read_data,
        )


class PartedRam(wiring.Component):
    """A `Ram` whose writer and reader are never in the same part. An address's low bits choose the part.

    With `single_port`, each part is a `SinglePortRam`, unless it is too small for one.
    Latency, throughput and back-pressure: the `Ram`'s. A write to the part last read spoils `read.data`.
    """

    write: Any
    read: Any

    def __init__(self, bits: int, parts: int, words: int, single_port: bool) -> None:
        self._parts, self._words, self._apart = parts, words, single_port and words >= _FEWEST_WORDS
        depth = parts * words
        super().__init__({"write": In(write_port(bits, depth)), "read": In(read_port(bits, depth))})

    def elaborate(self, platform: Library) -> Module | Ram:
        write, read, low = self.write, self.read, exact_log2(self._parts)
        if not self._apart:
            whole = Ram(len(write.data), self._parts * self._words)
            whole.write, whole.read = write, read
            return whole
        m, found = Module(), []
        for part in range(self._parts):
            m.submodules[f"part_{part}"] = ram = SinglePortRam(len(write.data), self._words)
            m.d.comb += [
                ram.write.eq(write.enable & (write.address[:low] == part)),
                ram.enable.eq(ram.write | read.enable & (read.address[:low] == part)),
                ram.address.eq(Mux(ram.write, write.address, read.address)[low:]),
                ram.write_data.eq(write.data),
            ]
            found.append(ram.read_data)
        m.d.comb += read.data.eq(Array(found)[register(m, read.address[:low], "part", read.enable)])
        return m
