"""cocotb benches, and what they share.

`runner` runs a bench from pytest. Inside the simulator, a bench uses `bench` (parameters, clock and
reset), `streams`, `buffers` and `commands`.
"""
