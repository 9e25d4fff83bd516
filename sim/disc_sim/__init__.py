"""The Verilator build, its harness and the cocotb benches."""
