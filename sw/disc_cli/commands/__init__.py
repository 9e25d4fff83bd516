"""A module for each sub-command, with `run(options)`, which returns the exit status."""
