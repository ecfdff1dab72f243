import hashlib
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from filelock import FileLock

from reprobook import InputError
from reprobook.data import DataUnavailable, fetch, fetching, registry

CONTENT = b"a,b\n" + b"1,2\n" * 50_000
PLACE = "toy/part 1/table.csv"
PATIENCE = 60  # seconds; reached only if a test fails


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if server.fault == "absent":
            return self.send_error(404)
        body = {
            "altered": CONTENT.replace(b"a", b"z"),
            "longer": CONTENT + b"3,4\n",
            "short": CONTENT[:1000],
        }.get(server.fault, CONTENT)
        if server.fault != "mute":
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:100_000])
        server.under_way.set()
        if server.fault in ("mute", "stalled"):
            server.released.wait(PATIENCE)
        if server.fault != "cut":
            self.wfile.write(body[100_000:])

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.fault, self.requests = None, []
        self.under_way, self.released = threading.Event(), threading.Event()

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A loopback server, and a registry whose only data set lives on it."""
    server = Server()
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    digest = hashlib.sha256(CONTENT).hexdigest()
    (tmp_path / "registry.tsv").write_text(
        "file\trepository\tcommit\tpath\tsha256\tbytes\tlicence\tcredit\n"
        f"{PLACE}\tme/repo\tabc\tmy table.csv\t{digest}\t{len(CONTENT)}\tMIT\tMe\n"
    )
    monkeypatch.setattr(registry, "REGISTRY", tmp_path / "registry.tsv")
    monkeypatch.setattr(registry, "HOST", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("REPROBOOK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("REPROBOOK_MIRROR", raising=False)
    yield server
    server.released.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def cached(tmp_path):
    return tmp_path / "cache" / "data" / PLACE


@pytest.fixture
def mirrored(tmp_path, monkeypatch):
    monkeypatch.setenv("REPROBOOK_MIRROR", str(tmp_path / "mirror"))
    return tmp_path / "mirror" / PLACE


@pytest.fixture
def start_fetch():
    """Starts `fetch` in another process, which prints a line just before it begins."""
    script = (
        "import pathlib; from reprobook.data import fetch, registry\n"
        f"registry.REGISTRY = pathlib.Path({str(registry.REGISTRY)!r})\n"
        f"registry.HOST = {registry.HOST!r}\n"
        "print(flush=True); fetch('toy')"
    )
    processes = []

    def start():
        processes.append(subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE))
        processes[-1].stdout.readline()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def test_a_file_is_downloaded_once(server, cached):
    assert fetch("toy") == fetch("toy") == {"part 1/table.csv": cached}
    assert cached.read_bytes() == CONTENT
    assert server.requests == ["/me/repo/abc/my%20table.csv"]


def test_the_mirror_comes_first_and_is_not_written_to(server, cached, mirrored):
    put(mirrored, CONTENT)
    put(cached, CONTENT)
    assert list(fetch("toy").values()) == [mirrored]
    assert list(mirrored.parent.iterdir()) == [mirrored]
    assert server.requests == []


def test_a_bad_mirror_copy_is_passed_over_and_named(cached, mirrored, caplog):
    put(mirrored, b"old")
    with pytest.raises(DataUnavailable) as error:
        fetch("toy", download=False)
    assert f"{mirrored} has the wrong SHA-256" in str(error.value)
    caplog.clear()
    assert list(fetch("toy").values()) == [cached]
    assert str(mirrored) in caplog.text
    assert mirrored.read_bytes() == b"old"


def test_a_partial_mirror_is_completed_quietly(cached, mirrored, caplog):
    assert list(fetch("toy").values()) == [cached]
    assert caplog.text == ""


def test_a_corrupt_cache_entry_is_fetched_again(server, cached):
    fetch("toy")
    put(cached, CONTENT.replace(b"a", b"z"))
    with pytest.raises(DataUnavailable, match="wrong SHA-256"):
        fetch("toy", download=False)
    fetch("toy")
    assert cached.read_bytes() == CONTENT
    assert len(server.requests) == 2


def test_download_false_leaves_the_network_and_the_disk_alone(server, tmp_path):
    with pytest.raises(DataUnavailable, match="reprobook data fetch toy"):
        fetch("toy", download=False)
    assert server.requests == []
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("absent", "answered 404"),
        ("altered", "arrived has the wrong SHA-256"),
        ("longer", "more than the expected 200,004 bytes"),
        ("short", "only 1,000 of 200,004 bytes"),
        ("cut", "connection broke"),
        ("mute", "silent for 0.2 seconds"),
        ("stalled", "silent for 0.2 seconds"),
    ],
)
def test_a_failed_download_is_explained_and_not_kept(server, cached, monkeypatch, fault, cause):
    server.fault = fault
    if "silent" in cause:
        monkeypatch.setattr(fetching, "SILENCE_SECONDS", 0.2)
    with pytest.raises(DataUnavailable) as error:
        fetch("toy")
    address = f"{registry.HOST}/me/repo/abc/my%20table.csv"
    for part in (cause, PLACE, address, "REPROBOOK_MIRROR", "--profile smoke"):
        assert part in str(error.value)
    assert [path for path in cached.parent.iterdir() if path.suffix != ".lock"] == []


def test_a_refused_connection_is_explained(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(registry, "HOST", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(DataUnavailable, match="could not be made"):
            fetch("toy")


def test_a_cache_that_cannot_be_written_is_explained(tmp_path):
    put(tmp_path / "cache", b"a file, not a folder")
    with pytest.raises(DataUnavailable, match="set REPROBOOK_CACHE"):
        fetch("toy")


def test_two_processes_share_one_download(server, cached, start_fetch):
    server.fault = "stalled"
    first = start_fetch()
    assert server.under_way.wait(PATIENCE)
    second = start_fetch()
    server.released.set()
    assert first.wait(PATIENCE) == second.wait(PATIENCE) == 0
    assert cached.read_bytes() == CONTENT
    assert len(server.requests) == 1


def test_a_killed_download_leaves_nothing_in_the_way(server, cached, start_fetch):
    server.fault = "stalled"
    process = start_fetch()
    assert server.under_way.wait(PATIENCE)
    process.kill()
    process.wait()
    assert not cached.exists()
    server.fault = None
    assert fetch("toy")["part 1/table.csv"].read_bytes() == CONTENT


def test_a_lock_that_is_never_released_does_not_block(cached, monkeypatch):
    monkeypatch.setattr(fetching, "TURN_SECONDS", 0.05)
    cached.parent.mkdir(parents=True)
    with FileLock(cached.with_name(".table.csv.lock")):
        assert fetch("toy")["part 1/table.csv"].read_bytes() == CONTENT


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(InputError, match=r"Unknown data set 'toys'\. Did you mean 'toy'"):
        fetch("toys")
