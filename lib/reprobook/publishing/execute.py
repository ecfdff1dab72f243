"""Executes a chapter through papermill, in a kernel that never outlives the run."""

import logging
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from reprobook.errors import ChapterFailed, InputError
from reprobook.files import write_atomically
from reprobook.parameters import Value
from reprobook.publishing.notebooks import serialise, source_notebook, tags
from reprobook.publishing.project import Chapter
from reprobook.publishing.stored import outputs, result_of
from reprobook.records import Record


def execute(
    chapter: Chapter, overrides: Mapping[str, Value], folder: Path
) -> tuple[NotebookNode, Record]:
    """The executed notebook and its record.

    A run that stops early is kept as `SLUG.partial.ipynb` in `folder`. An `InputError` from the
    set-up cell is the user's and is raised again; any other failure becomes `ChapterFailed`.
    """
    source = source_notebook(chapter)
    partial = folder / f"{chapter.slug}.partial.ipynb"
    label = f"{chapter.slug} ({overrides.get('profile', 'book')})"
    with _Tracker(label, source, injected=bool(overrides)) as tracker, _own_kernel() as kernel:
        try:
            notebook = papermill.execute_notebook(
                source_notebook(chapter),
                None,
                parameters=dict(overrides),
                progress_bar=False,
                coalesce_streams=True,
                kernel_manager_class=kernel,
                on_cell_start=tracker.enter,
            )
        except KeyboardInterrupt:
            write_atomically(partial, serialise(tracker.so_far()))
            # The abandoned cell's task would report at exit that its kernel is gone.
            logging.getLogger("asyncio").setLevel(logging.CRITICAL)
            raise
        except (papermill.PapermillExecutionError, DeadKernelError) as error:
            if isinstance(error, DeadKernelError):
                cause = "the kernel died, perhaps for lack of memory"
            elif error.ename == InputError.__name__ and tracker.is_setting_up():
                raise InputError(f"{chapter.slug}: {error.evalue}") from None
            else:
                cause = f"{error.ename}: {error.evalue}"
            write_atomically(partial, serialise(tracker.so_far()))
            raise ChapterFailed(
                f"{chapter.slug} failed in {tracker.place()}: {cause}\n"
                f"The notebook so far is in {partial}."
            ) from None
        except RuntimeError as error:
            if tracker.has_started():
                raise
            raise ChapterFailed(
                f"The kernel did not start ({error}). `python -m ipykernel_launcher` shows why."
            ) from None
    result = result_of(notebook)
    has_exited = any(output["output_type"] == "error" for output in outputs(notebook))
    if has_exited or result is None:  # papermill takes `sys.exit()` for success
        write_atomically(partial, serialise(notebook))
        fault = f"exited in {tracker.place()}" if has_exited else "never called `run.finish`"
        raise ChapterFailed(f"{chapter.slug} {fault}. The notebook so far is in {partial}.")
    partial.unlink(missing_ok=True)
    return notebook, result.record


@contextmanager
def _own_kernel() -> Iterator[type[AsyncKernelManager]]:
    """A kernel of this interpreter, whatever else is installed as `python3`, on private sockets."""
    with tempfile.TemporaryDirectory(prefix="reprobook-") as folder:

        class Manager(AsyncKernelManager):
            def __init__(self, **options: Any) -> None:
                sockets = str(Path(folder, "kernel"))
                options["connection_file"] = f"{sockets}.json"
                if os.name == "posix" and len(sockets) < 90:  # socket paths are limited in length
                    options |= {"transport": "ipc", "ip": sockets}
                super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                # Cells' errors are in the notebook; the kernel's log is only noise on an interrupt.
                await super().start_kernel(**options, stderr=subprocess.DEVNULL)

        yield Manager


class _Tracker:
    """Follows the run cell by cell: a bar on a terminal, and a line for each section in a log."""

    def __init__(self, label: str, source: NotebookNode, injected: bool) -> None:
        self._label, self._source, self._section = label, source, ""
        self._entered: list[NotebookNode] = []
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._total = len(source.cells) + injected
        self._task = self._bar.add_task(label, total=self._total)

    def __enter__(self) -> "_Tracker":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def enter(self, cell: NotebookNode, cell_index: int) -> None:
        self._entered.append(cell)
        if cell.cell_type == "markdown" and (found := re.findall(r"(?m)^##? (.+)", cell.source)):
            self._section = found[-1]
            if not self._console.is_terminal:
                self._console.print(f"{self._label} {cell_index + 1}/{self._total} {self._section}")
        self._bar.update(
            self._task, completed=cell_index, description=f"{self._label}: {self._section}"
        )

    def has_started(self) -> bool:
        return bool(self._entered)

    def is_setting_up(self) -> bool:
        """Whether the current cell is the first code after the parameters."""
        code = [tags(cell) for cell in self._entered if cell.cell_type == "code"]
        return sum({"parameters", "injected-parameters"}.isdisjoint(t) for t in code) == 1

    def place(self) -> str:
        first_line = self._entered[-1].source.partition("\n")[0] if self._entered else ""
        return f'cell {len(self._entered)} (`{first_line}`, under "{self._section}")'

    def so_far(self) -> NotebookNode:
        reached = sum("injected-parameters" not in tags(cell) for cell in self._entered)
        return NotebookNode(self._source, cells=self._entered + self._source.cells[reached:])
