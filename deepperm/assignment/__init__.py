"""Soft and exact assignment of items (rows) to slots (columns). Higher scores are better."""

from deepperm.assignment.fixed_point import ConvergenceWarning
from deepperm.assignment.layer import Sinkhorn
from deepperm.assignment.linear import linear_assignment, permutation_matrix
from deepperm.assignment.quadratic import PartProblem, Solution, Solver
from deepperm.assignment.soft import log_sinkhorn, sinkhorn, sinkhorn_residual
from deepperm.assignment.solvers import GFB, IPFP, ISA, Hungarian

__all__ = [
    "GFB",
    "IPFP",
    "ISA",
    "ConvergenceWarning",
    "Hungarian",
    "PartProblem",
    "Sinkhorn",
    "Solution",
    "Solver",
    "linear_assignment",
    "log_sinkhorn",
    "permutation_matrix",
    "sinkhorn",
    "sinkhorn_residual",
]
