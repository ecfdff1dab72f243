"""A routed regressor seen as quadratic regression under a log-singular prior.

This is our reconstruction from the paper's abstract: the paper's coordinates and constants may
differ. Equation numbers in this package refer to the chapter.
"""

from reprobook.papers.routed_rlct.evidence import log_evidence

__all__ = ["log_evidence"]
