"""The folder that `disc verilog` writes: the design, a C driver, a testbench and their manuals."""
