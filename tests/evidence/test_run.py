import base64
import io

import IPython.display
import matplotlib.pyplot as plt
import pandas as pd
import pytest
from PIL import Image

from reprobook import InputError
from reprobook.evidence import Interval, Run, show_figure, show_source, show_table

CLAIM = {"statement": "s", "rule": "r", "evidence": "e", "scope": "c", "verdict": "reproduced"}


@pytest.fixture
def shown(monkeypatch):
    bundles = []
    monkeypatch.setattr(IPython.display, "display", lambda data, **_: bundles.append(data))
    return bundles


@pytest.mark.parametrize(("profile", "verdict"), [("smoke", None), ("book", "reproduced")])
def test_the_smoke_profile_gives_no_verdict_and_no_findings(shown, profile, verdict):
    run = Run("toy", profile=profile)
    for name in ["C10", "C2"]:
        run.claim(name, **CLAIM)
    run.finish("It works.")
    claims = run.record()["claims"]
    assert [(claim["id"], claim["verdict"]) for claim in claims] == [
        ("C2", verdict),
        ("C10", verdict),
    ]
    assert ("reproduced" in str(shown)) == ("It works." in str(shown)) == bool(verdict)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.metric("loss", float("nan")), "metric 'loss'"),
        (lambda run: run.metric("loss", [1, 2]), "metric 'loss'"),
        (lambda run: run.metric("loss", 1, atol=float("inf")), "finite atol"),
        (lambda run: run.claim("one", **CLAIM), "such as C1"),
        (lambda run: run.claim("C1", **CLAIM | {"rule": ""}), "needs a statement, a rule"),
        (lambda run: run.claim("C1", **CLAIM | {"verdict": True}), "Unknown verdict"),
    ],
)
def test_bad_metrics_and_claims_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(Run("toy"))


def test_a_table_formats_numbers_and_keeps_text_as_text(shown):
    frame = pd.DataFrame({"n": [1, 2], "x": [1e-9, None], "ci": [Interval(1, -1e-17, 2), 0.25]})
    show_table(frame.set_axis(["<b>", "a|b"]), digits=2)
    assert shown[0]["text/markdown"].splitlines()[1:] == [
        "| :-- | --: | --: | --: |",
        "| &lt;b&gt; | 1 | 1.0e−09 | 1.00 [0.00,\u00a02.00] |",
        r"| a\|b | 2 | – | 0.25 |",
    ]


def test_a_figure_is_shown_with_its_caption_and_closed(shown):
    figure, _ = plt.subplots()
    show_figure(figure, "Loss against $n$.")
    assert Image.open(io.BytesIO(base64.b64decode(shown[0]["image/png"]))).format == "PNG"
    assert shown[0]["text/plain"] == "Loss against n."
    assert "Loss against $n$." in shown[1]["text/markdown"]
    assert not plt.fignum_exists(figure.number)


def test_source_is_shown_under_its_module(shown):
    show_source(Run.pick)
    assert "# reprobook.evidence.run\ndef pick(" in shown[0]["text/markdown"]
