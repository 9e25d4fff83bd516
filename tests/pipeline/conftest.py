from pipeline.folders import calibrations  # noqa: F401
