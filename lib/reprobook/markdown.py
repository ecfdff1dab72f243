"""Small pieces of Markdown that notebooks and generated pages share."""

import re
from collections.abc import Iterable, Sequence

from reprobook.records import Claim, Verdict

MARKS = {"reproduced": "✓", "not-reproduced": "✗", "inconclusive": "?", "out-of-reach": "–"}


def literal(text: object) -> str:
    """Markdown that shows `text` as it is: no markup, HTML, link or formula in it takes effect."""
    flat = " ".join(str(text).split())
    flat = re.sub(r"([\\`*_{}\[\]|~#!]|(?<=\w)[:@](?=\S))", r"\\\1", flat)
    flat = re.sub(
        r"^(\d+(?=[.)] )|(?=[-+] |--))", r"\1\\", flat
    )  # no list or rule at a line's start
    flat = flat.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # MathJax pairs dollars only within one text node, so each gets an element of its own.
    return flat.replace("$", "<span>&#36;</span>")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[bool] = ()) -> str:
    """A pipe table of Markdown cells; `right` marks the columns that are aligned right."""
    rule = ["--:" if flag else ":--" for flag in right or [False] * len(header)]
    return "\n".join(
        "| " + " | ".join(map(_table_cell, row)) + " |" for row in [header, rule, *rows]
    )


def badge(verdict: Verdict | None) -> str:
    """A verdict as a mark and a word, so that it never rests on colour alone."""
    if verdict is None:
        return '<span class="verdict">no verdict</span>'
    return f'<span class="verdict {verdict}">{MARKS[verdict]} {verdict}</span>'


def claim_anchor(claim: Claim) -> str:
    """The id of the place in a chapter's page where `claim` is decided."""
    return f"claim-{claim['id'].lower()}"


def claim_details(claim: Claim) -> list[str]:
    """The rule, evidence, paper's figure and scope of a claim, one labelled line each."""
    parts = {
        "Rule": claim["rule"],
        "Evidence": claim["evidence"],
        "The paper": claim["paper"],
        "Scope": claim["scope"],
    }
    return [f"**{label}:** {text}" for label, text in parts.items() if text]


def claims_table(claims: Iterable[Claim], page: str = "") -> str:
    """A row for each claim, linked to the place in `page` where it is decided."""
    rows = []
    for claim in claims:
        rule, evidence, *rest = claim_details(claim)
        details = "<br>".join([rule, *rest])
        folded = f"<details><summary>Rule, paper and scope</summary>{details}</details>"
        rows.append(
            [
                f'<a href="{page}#{claim_anchor(claim)}">{claim["id"]}</a>',
                f'{claim["statement"]}<br><span class="evidence">{evidence}</span>{folded}',
                badge(claim["verdict"]),
            ]
        )
    return table(["", "Claim", "Verdict"], rows)


def _table_cell(text: str) -> str:
    return re.sub(r"(?<!\\)\|", r"\\|", re.sub(r"\s+", " ", text, flags=re.ASCII).strip())
