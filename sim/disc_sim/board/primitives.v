// The ECP5's primitives that the board's top level uses, without their delays.

// The harness gives the PLL's output frequency at its input. It locks after a while.
module EHXPLLL (input RST, STDBY, CLKI, CLKFB, output CLKOP, CLKOS, LOCK);
  parameter CLKI_DIV = 1, CLKFB_DIV = 1, FEEDBK_PATH = "";
  parameter CLKOP_ENABLE = "", CLKOP_DIV = 1, CLKOP_CPHASE = 0;
  parameter CLKOS_ENABLE = "", CLKOS_DIV = 1, CLKOS_CPHASE = 0;
  reg [5:0] settling = 0;
  always @(posedge CLKI) if (!LOCK) settling <= settling + 1;
  assign {CLKOP, CLKOS, LOCK} = {1'b0, CLKI, settling[5]};
endmodule

module IB (input I, output O);
  assign O = I;
endmodule

// Outputs that are only ever driven.
module OBZ (input I, T, output O);
  assign O = I;
endmodule

module BB (input I, T, output O, inout B);
  assign B = T ? 1'bz : I;
  assign O = B;
endmodule

// For constant inputs, which make a clock.
module ODDRX1F (input SCLK, RST, D0, D1, output Q);
  assign Q = SCLK ? D0 : D1;
endmodule

module FD1S3AX (input CK, D, output reg Q);
  parameter GSR = "";
  always @(posedge CK) Q <= D;
endmodule

module OFS1P3DX (input SCLK, SP, CD, D, output reg Q);
  always @(posedge SCLK) Q <= D;
endmodule
