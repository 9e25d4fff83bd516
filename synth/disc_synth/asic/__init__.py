"""Standard cells: mapped by Yosys, timed by OpenSTA."""
