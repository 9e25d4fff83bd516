"""FPGA and ASIC flows, and the board's top level."""
