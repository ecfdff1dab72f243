"""Builds the HTML book in a scratch folder, from the stored runs, and then moves it into place."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

from reprobook.errors import ChapterFailed, InputError, unknown_name
from reprobook.files import write_atomically
from reprobook.publishing import pages
from reprobook.publishing.chapter_page import chapter_page
from reprobook.publishing.notebooks import serialise, with_current_prose
from reprobook.publishing.overview import draw_overview
from reprobook.publishing.project import all_chapters
from reprobook.publishing.stored import published_result

_MANIFEST = ".reprobook-files"  # what the last build wrote; nothing else is ever deleted
_PLACEHOLDER = re.compile(r"^<!-- reprobook: (\S+) -->$", re.MULTILINE)


def require_site_folder(out: Path) -> None:
    if out.is_dir() and not (out / _MANIFEST).exists() and any(out.iterdir()):
        raise InputError(f"{out} holds files that are not a built book. Choose an empty folder.")


def build_site(root: Path, out: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="reprobook-") as scratch:
        stage = Path(scratch).resolve()
        downloads = _stage(root, stage)
        builder = "from jupyter_book.cli.main import main; main()"
        done = subprocess.run(
            [sys.executable, "-c", builder, "build", ".", "-W", "--keep-going", "-n", "-q"],
            env=os.environ | {"NO_COLOR": "1"},
            cwd=stage,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            log = done.stderr.partition("Traceback (most recent call last)")[0] or done.stderr
            raise ChapterFailed(f"The book did not build:\n{log.replace(f'{stage}/', '').strip()}")
        html = stage / "_build" / "html"
        for name, text in downloads.items():  # offer the notebook itself, not its page's source
            write_atomically(html / "_sources" / "notebooks" / name, text)
        _install(html, out)


def _stage(root: Path, stage: Path) -> dict[str, str]:
    """Lay out the sources for Jupyter Book. Returns each chapter's notebook by file name."""
    shutil.copytree(root / "book", stage / "book")
    for name in ("_config.yml", "_toc.yml"):
        shutil.copyfile(root / name, stage / name)
    results = {c: result for c in all_chapters(root) if (result := published_result(c))}
    downloads = {}
    for chapter in results:
        notebook, name = with_current_prose(chapter), chapter.published.name
        downloads[name] = serialise(notebook)
        write_atomically(stage / "notebooks" / name, nbformat.writes(chapter_page(notebook)))
    draw_overview([result.record for result in results.values()], stage / "book" / "overview.png")
    generated = {
        "totals": pages.totals(results),
        "findings": pages.findings(results),
        "overview": pages.overview(results, "overview.png"),
        "scoreboard": pages.scoreboard(results),
        "run-times": pages.run_times(results),
        "versions": pages.versions(results),
        "bibliography": pages.bibliography(root / "book" / "references.bib"),
    }

    def fill(placeholder: re.Match[str]) -> str:
        if placeholder[1] not in generated:
            raise unknown_name("generated part", placeholder[1], generated)
        return generated[placeholder[1]]

    for page in (stage / "book").glob("*.md"):
        write_atomically(page, _PLACEHOLDER.sub(fill, page.read_text(encoding="utf-8")))
    return downloads


def _install(html: Path, out: Path) -> None:
    manifest = out / _MANIFEST
    old = set(manifest.read_text().splitlines()) if manifest.exists() else set()
    new = {path.relative_to(html).as_posix() for path in html.rglob("*") if path.is_file()}
    write_atomically(manifest, "\n".join(sorted(old | new)))
    for name in new:
        write_atomically(out / name, (html / name).read_bytes())
    for path in list(out.rglob("*")):
        if path.relative_to(out).as_posix() in old - new:
            path.unlink()
    write_atomically(manifest, "\n".join(sorted(new)))
