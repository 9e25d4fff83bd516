"""What software sees of the device: buffers, instructions and registers."""
