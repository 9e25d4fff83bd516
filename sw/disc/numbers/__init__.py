"""Number formats and tables, shared by the golden model and the gateware."""
