"""Finds a verified copy of each registered file: in the mirror, in the cache, or by download."""

import hashlib
import io
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from reprobook.data.registry import DataFile, datasets
from reprobook.errors import unknown_name
from reprobook.files import cache_folder, write_atomically

SILENCE_SECONDS = 15.0  # how long a server may send nothing
TURN_SECONDS = 60.0  # how long to wait for another process that is downloading the same file

log = logging.getLogger(__name__)


class DataUnavailable(RuntimeError):
    """No sound copy of a registered file could be had. The message lists the ways out."""


class _DownloadFailed(Exception):
    """Why a download gave no sound copy, in words that follow "the download failed: "."""


def fetch(name: str, *, download: bool = True) -> dict[str, Path]:
    """The files of the data set `name`, keyed by their paths inside it.

    Each comes from `$REPROBOOK_MIRROR`, the cache or its public address, in that order, and its
    SHA-256 is checked on every call. With `download=False` the network is never used. Raises
    `DataUnavailable` at the first file that cannot be had.
    """
    known = datasets()
    if name not in known:
        raise unknown_name("data set", name, known)
    return {file.name: _fetch_file(name, file, download) for file in known[name].files}


def _fetch_file(dataset: str, file: DataFile, download: bool) -> Path:
    place = f"{dataset}/{file.name}"
    tried = []
    if mirror := os.environ.get("REPROBOOK_MIRROR"):
        mirrored = Path(mirror).expanduser().absolute() / place
        if not (fault := _fault(mirrored, file)):
            return mirrored
        tried.append(f"The mirror's copy {mirrored} {fault}.")
        if os.path.lexists(mirrored):
            log.warning("Passing over the mirror's copy %s, which %s.", mirrored, fault)

    cached = cache_folder() / "data" / place
    if not (fault := _fault(cached, file)):
        return cached
    tried.append(f"The cached copy {cached} {fault}.")

    if not download:
        tried.append(f"It was not downloaded; `reprobook data fetch {dataset}` does that.")
    else:
        try:
            with _turn_to_download(cached):
                if _fault(cached, file):  # another process may have fetched it meanwhile
                    write_atomically(cached, _download(file))
            return cached
        except _DownloadFailed as error:
            tried.append(f"The download failed: {error}.")
        except OSError as error:
            tried.append(
                f"The cache cannot be written ({error.strerror}); "
                "set REPROBOOK_CACHE to a folder that can."
            )
    raise DataUnavailable(
        "\n  ".join([f"Cannot get {place} from {file.address}", *tried])
        + f"\nPut a copy at FOLDER/{place} and set REPROBOOK_MIRROR to that mirror folder, "
        "or run with `--profile smoke`, which needs no data set."
    )


def _fault(path: Path, file: DataFile) -> str | None:
    """What is wrong with the copy at `path`, if anything."""
    try:
        with path.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
    except (FileNotFoundError, NotADirectoryError):
        return "does not exist"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    return None if digest == file.sha256 else "has the wrong SHA-256"


@contextmanager
def _turn_to_download(path: Path) -> Iterator[None]:
    """Spares a second download. Writes are atomic, so it is safe to go on without the lock."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    with ExitStack() as held:
        with suppress(Timeout, NotImplementedError):  # a suspended holder; a disk without locks
            held.enter_context(lock.acquire(timeout=TURN_SECONDS))
        yield


class _BoundedBuffer(io.BytesIO):
    """Stops a server that would fill the memory."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def write(self, chunk: Any) -> int:
        if self.tell() + len(chunk) > self.limit:
            raise _DownloadFailed(f"the server sent more than the expected {self.limit:,} bytes")
        return super().write(chunk)


def _download(file: DataFile) -> bytes:
    """The verified content. It is held in memory, so a killed download leaves nothing behind."""
    from pooch import HTTPDownloader

    buffer = _BoundedBuffer(file.size)
    try:
        HTTPDownloader(timeout=SILENCE_SECONDS, chunk_size=1 << 16)(file.address, buffer, None)
    except OSError as error:  # the base of every error of the HTTP client
        raise _DownloadFailed(_cause(error)) from None
    content = buffer.getvalue()
    if len(content) < file.size:
        raise _DownloadFailed(f"only {len(content):,} of {file.size:,} bytes arrived")
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise _DownloadFailed("what arrived has the wrong SHA-256")
    return content


def _cause(error: BaseException) -> str:
    """The root of a network error, without the layers that wrap it."""
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code} {response.reason}"
    while inner := error.__cause__ or error.__context__:
        error = inner
        if isinstance(error, OSError):
            break
    if isinstance(error, TimeoutError):
        return f"the server was silent for {SILENCE_SECONDS:g} seconds"
    return f"the connection broke or could not be made ({error})"
