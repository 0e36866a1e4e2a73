import html.parser
import io

import pytest

from rafa_jax._src.evaluation import figures, page

NAMES = ["血糖值", "ヘモグロビン", "혈압", "रक्तचाप", "ضغط الدم", "_dose", "$1 to $2", "</svg><script>a & b</script>"]
TEMPLATE = """{% extends "page.html" %}{% from "parts.html" import figure, table %}
{% block body %}{% call figure(drawing) %}{{ caption }}{% endcall %}{{ table(rows, ranges=true) }}{% endblock %}"""


class Reader(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.drawn = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        if self.tags[-1:] == ["text"]:
            self.drawn.append(data)


@pytest.mark.filterwarnings("error")
def test_names_in_any_script_reach_the_browser_as_text(tmp_path):
    curves = {name: {"budget": [1, 2], "accuracy": [0.5, 0.6]} for name in NAMES}
    drawing = figures.curve_figure(curves, {"accuracy": "准确率"}, "预算")
    (tmp_path / "own.html").write_text(TEMPLATE)
    found = Reader(
        page.render("报告", tmp_path / "own.html", drawing=drawing, caption='"><script>', rows=[NAMES, NAMES])
    )
    assert {*NAMES, "准确率", "预算"} <= set(found.drawn)
    assert "script" not in found.tags and found.tags.count("td") == len(NAMES)


def test_a_page_of_the_first_release_or_of_this_one_counts_as_a_report():
    first = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        "<title>model on test.csv</title><style>\nbody{font:16px/1.5 system-ui,sans-serif;color:#1c2430;max-width:62rem"
    )
    assert all(page.REPORT.recognises(io.BytesIO(text.encode())) for text in (first, page.render(NAMES[-1])))
