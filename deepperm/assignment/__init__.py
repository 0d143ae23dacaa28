"""Soft and exact assignment of items (rows) to slots (columns). Higher scores are better."""

from deepperm.assignment.layer import Sinkhorn
from deepperm.assignment.linear import linear_assignment, permutation_matrix
from deepperm.assignment.soft import ConvergenceWarning, log_sinkhorn, sinkhorn, sinkhorn_residual

__all__ = [
    "ConvergenceWarning",
    "Sinkhorn",
    "linear_assignment",
    "log_sinkhorn",
    "permutation_matrix",
    "sinkhorn",
    "sinkhorn_residual",
]
