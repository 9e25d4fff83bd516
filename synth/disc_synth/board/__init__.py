"""What surrounds the accelerator on a board: a clock, a memory controller and a host link."""
