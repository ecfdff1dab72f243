import html
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from reprobook.markdown import literal, table

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"]).use(dollarmath_plugin)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab1 \n\\`*_{}[]()<>|~#!$&;:@/.-", min_size=1))
@example("<script>alert(1)</script> ![a](http://b) $x$ a\\|b &amp;")
def test_any_text_in_a_table_cell_renders_as_itself(text):
    page = RENDERER.render(table(["h", "i"], [[literal(text), "end"]]))
    cell, last = re.findall(r"<td[^>]*>(.*?)</td>", page)
    cell = cell.replace("<span>$</span>", "$")
    assert "<" not in cell
    assert (html.unescape(cell), last) == (" ".join(text.split()), "end")


@pytest.mark.parametrize("text", ["1. pump", "2) flow", "- 5", "+ x", "---", "# a", "-5", "1.5"])
def test_text_at_the_start_of_a_line_stays_a_paragraph(text):
    assert RENDERER.render(literal(text)) == f"<p>{text}</p>\n"
