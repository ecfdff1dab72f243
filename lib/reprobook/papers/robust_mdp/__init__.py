"""Projected subgradient descent in robust MDPs (Kitamura et al., arXiv:2604.21177)."""

from reprobook.papers.robust_mdp.problems import robust_cost

__all__ = ["robust_cost"]
