"""Cuts the path of a stream's `ready`."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import stream


def skid(m: Module, valid: Value, payload: Value, o: stream.Interface) -> Value:
    """Passes items on to `o` at once, and keeps the one that meets a stall. Returns a registered `ready`."""
    full, kept = Signal(name="skid_full"), Signal(len(payload), name="skid", reset_less=True)
    m.d.comb += [o.valid.eq(valid | full), Value.cast(o.payload).eq(Mux(full, kept, payload))]
    m.d.sync += full.eq(o.valid & ~o.ready)
    with m.If(~full):
        m.d.sync += kept.eq(payload)
    return ~full
