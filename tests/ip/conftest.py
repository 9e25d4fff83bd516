from cli.conftest import calibrations, disc, saved  # noqa: F401
