import re
import subprocess
import sys

from reprobook.data import datasets, registry


def test_every_file_is_pinned_and_credited():
    assert {"light_tunnel", "sachs"} <= set(datasets())
    for dataset in datasets().values():
        assert len({file.name for file in dataset.files}) == len(dataset.files)
        for file in dataset.files:
            pinned = r"https://raw\.githubusercontent\.com/[^/]+/[^/]+/[0-9a-f]{40}/\S+"
            assert re.fullmatch(pinned, file.address)
            assert re.fullmatch(r"[0-9a-f]{64}", file.sha256)
            assert {"", ".", ".."}.isdisjoint(file.name.split("/"))
            assert file.size > 0 and file.licence and file.credit


def test_a_data_set_gathers_the_sizes_and_terms_of_its_files(tmp_path, monkeypatch):
    (tmp_path / "registry.tsv").write_text(
        "file\trepository\tcommit\tpath\tsha256\tbytes\tlicence\tcredit\n"
        "scans/one/x.csv\tr\tc\tp\th\t1\tMIT\tAnn\n"
        "scans/two/x.csv\tr\tc\tp\th\t20\tCC0\tAnn\n"
    )
    monkeypatch.setattr(registry, "REGISTRY", tmp_path / "registry.tsv")
    scans = datasets()["scans"]
    assert [file.name for file in scans.files] == ["one/x.csv", "two/x.csv"]
    assert (scans.bytes, scans.licence, scans.credit) == (21, "MIT | CC0", "Ann")


def test_listing_imports_nothing_heavy():
    script = "import sys, reprobook.data; reprobook.data.datasets(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "reprobook.data.registry" in modules
    assert {"numpy", "pandas", "pooch", "requests", "filelock"}.isdisjoint(modules)
