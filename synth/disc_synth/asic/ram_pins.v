// Stands in for disc_ram: its paths end and start at pins that have no area, power or delay.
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
    output wire [WIDTH-1:0]         read_data
);
  localparam INPUTS = 2 + 2 * ADDRESS_WIDTH + WIDTH;
  wire [INPUTS-1:0] inputs = {write_enable, write_address, write_data, read_enable, read_address};
  genvar n;
  for (n = 0; n < INPUTS; n = n + 1) begin : in
    (* keep *) disc_ram_input pin (.CLK(clk), .D(inputs[n]));
  end
  for (n = 0; n < WIDTH; n = n + 1) begin : out
    (* keep *) disc_ram_output pin (.CLK(clk), .Q(read_data[n]));
  end
endmodule
