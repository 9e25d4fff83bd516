import json

import pytest

from disc_synth.carries import absorb_luts
from disc_synth.tools import find_tool, run_yosys

_DESIGN = """
module top(input [7:0] a, b, c, input s,
           output [8:0] gated, chosen, flipped, counted, shared, output [7:0] both);
  assign gated = a + (s ? b : 8'd0), chosen = a + (s ? b : c), flipped = c - (a ^ {8{s}});
  assign counted = (s ? c : a) + 8'd77, both = b & c, shared = a + both;
endmodule
"""


@pytest.mark.slow
def test_luts_move_into_carry_cells_and_the_logic_stays_the_same(tmp_path):
    yosys = find_tool("yosys")
    run_yosys(yosys, tmp_path, {"top.v": _DESIGN}, ["synth_ecp5 -top top -nowidelut", "write_json top.json"])
    top = json.loads((tmp_path / "top.json").read_text())["modules"]["top"]
    assert absorb_luts(top) >= 3 * 8
    commands = [
        "read_json smaller.json",
        "read_verilog -defer +/ecp5/cells_sim.v",
        "miter -equiv -make_assert top smaller miter",
        "hierarchy -top miter",
        "proc",
        "flatten -wb",
        "sat -verify -prove-asserts miter",
    ]
    smaller = json.dumps({"modules": {"smaller": top | {"attributes": {}}}})
    assert "SUCCESS" in run_yosys(yosys, tmp_path, {"top.v": _DESIGN, "smaller.json": smaller}, commands)
