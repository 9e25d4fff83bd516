"""The cycle model: a compiled program's counters, without simulating. docs/estimate.md explains it."""

from disc_sim.model.branch import BranchModel, branch_model
from disc_sim.model.sparsity import Sparsity
from disc_sim.model.watching import ModelledBackend

__all__ = ["BranchModel", "ModelledBackend", "Sparsity", "branch_model"]
