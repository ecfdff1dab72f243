import signal
import time

import psutil
import pytest

from reprobook.publishing.stored import published_result

pytestmark = pytest.mark.slow


def wait_until(condition, what):
    deadline = time.monotonic() + 120  # only so that a fault cannot hang the suite
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_a_stopped_publication_changes_nothing_leaves_no_kernel_and_resumes(published, stop):
    diary, trials = published.root / "diary", published.root / "new cache" / "trials"
    diary.mkdir()
    published.edit('diary: str = ""', 'diary: str = "diary"')
    stored = [published.chapter.published, published.chapter.smoke_record]
    before = [path.read_bytes() for path in stored]
    cache = {"REPROBOOK_CACHE": str(trials.parent)}

    command = published.start("reprobook", "publish", "toy", "--jobs", "2", **cache)
    try:
        wait_until(
            lambda: len(list(diary.iterdir())) == 4 and len(list(trials.glob("[!.]*"))) == 2,
            "two trials are cached and two are running",
        )
        family = psutil.Process(command.pid).children(recursive=True)
        assert len(family) >= 3  # the kernel and its workers
        command.send_signal(stop)
        wait_until(lambda: all(map(has_ended, family)), "the kernel and its workers have ended")
        _, stderr = command.communicate()
    finally:
        command.kill()
        (diary / "go").touch()

    assert [path.read_bytes() for path in stored] == before
    if stop != signal.SIGKILL:
        assert command.returncode == 130
        assert "Traceback" not in stderr
        assert (published.root / "runs" / "toy.partial.ipynb").exists()

    assert published.reprobook("publish", "toy", **cache).returncode == 0
    assert sorted(mark.name[0] for mark in diary.glob("*-*")) == list("012233")
    assert published_result(published.chapter).record["parameters"]["diary"] == "diary"
