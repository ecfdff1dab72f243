"""Makes `pytest --nbval-lax notebooks/SLUG.ipynb` compare the replay with the published run."""

import os
import tempfile
from collections.abc import Generator
from pathlib import Path

import pytest
from nbval.plugin import IPyNbCell, IPyNbFile

from reprobook.files import cache_folder
from reprobook.publishing.stored import result_of


def pytest_configure(config: pytest.Config) -> None:
    """A replay computes every trial afresh, though it still finds the downloaded data."""
    if config.option.nbval or config.option.nbval_lax:
        scratch, environment = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        mirror = Path(os.environ.get("REPROBOOK_MIRROR") or cache_folder() / "data")
        environment.setenv("REPROBOOK_MIRROR", str(mirror.expanduser().absolute()))
        environment.setenv("REPROBOOK_CACHE", scratch.name)
        config.add_cleanup(scratch.cleanup)
        config.add_cleanup(environment.undo)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, IPyNbFile) and collector.path.parent.name == "notebooks":
        from reprobook.publishing.regression import comparison_cell

        result = result_of(collector.nb) if report.passed else None
        if result is None:
            reason = f"{collector.path.name} holds no published run to compare with."
            return pytest.CollectReport(collector.nodeid, "failed", reason, None)
        comparison = IPyNbCell.from_parent(
            collector,
            name="Published metrics",
            cell_num=len(report.result),
            cell=comparison_cell(result.record),
            options={"check": True, "check_exception": False, "skip": False},
        )
        report.result.append(comparison)
    return report
