"""Traces: some blocks and steps of a real run, which can be replayed without the model."""
