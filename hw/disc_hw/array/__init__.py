"""The PE array: lanes with a bank each, sparse dispatch, and the reduction across lanes."""

from disc_hw.array.array import Array

__all__ = ["Array"]
