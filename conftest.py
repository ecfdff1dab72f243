"""Makes `pytest --nbval-lax notebooks/SLUG.ipynb` compare the replay with the published run."""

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
        if (downloads := cache_folder() / "data").is_dir():
            Path(scratch.name, "data").symlink_to(downloads)
        environment.setenv("REPROBOOK_CACHE", scratch.name)
        config.add_cleanup(scratch.cleanup)
        config.add_cleanup(environment.undo)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if not (isinstance(collector, IPyNbFile) and report.passed):
        return report
    if result := result_of(collector.nb):
        from reprobook.publishing.regression import comparison_cell

        comparison = IPyNbCell.from_parent(
            collector,
            name="Stored metrics",
            cell_num=len(report.result),
            cell=comparison_cell(result.record),
            options={"check": True, "check_exception": False, "skip": False},
        )
        report.result.append(comparison)
    elif collector.path.parent.name == "notebooks":
        reason = f"{collector.path.name} holds no published run to compare with."
        return pytest.CollectReport(collector.nodeid, "failed", reason, None)
    return report
