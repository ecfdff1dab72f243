"""Public data sets, and readers for the reader's own tables and graphs. Quick to import."""

from reprobook.data.edges import read_edges
from reprobook.data.fetching import DataUnavailable, fetch
from reprobook.data.registry import datasets
from reprobook.data.tables import read_table

__all__ = ["DataUnavailable", "datasets", "fetch", "read_edges", "read_table"]
