"""Root causes of anomalies in a table: misrecorded values against shifted mechanisms.

After Suhr, Kaltenpoth and Vreeken (NeurIPS 2026). Equation numbers refer to the chapter
`notebooks/root_cause.py`. Costs are in nats.
"""

from reprobook.papers.root_cause.diagnosis import Diagnosis, find_root_causes

__all__ = ["Diagnosis", "find_root_causes"]
