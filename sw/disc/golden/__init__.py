"""The bit-exact NumPy model: the specification of the hardware."""
