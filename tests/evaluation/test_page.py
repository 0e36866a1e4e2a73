import html.parser
import io

import pytest

from rafa_jax._src.evaluation import figures, page

NAMES = ["血糖值", "ヘモグロビン", "혈압", "रक्तचाप", "ضغط الدم", "_dose", "$1 to $2", "</svg><script>a & b</script>"]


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
def test_names_in_any_script_reach_the_browser_as_text():
    curves = {name: {"budget": [1, 2], "accuracy": [0.5, 0.6]} for name in NAMES}
    drawing = figures.curve_figure(curves, {"accuracy": "准确率"}, "预算")
    found = Reader(page.page("报告", [page.figure(drawing, '"><script>')]))
    assert {*NAMES, "准确率", "预算"} <= set(found.drawn)
    assert "script" not in found.tags


def test_a_page_of_the_first_release_or_of_this_one_counts_as_a_report():
    first = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        "<title>model on test.csv</title><style>\nbody{font:16px/1.5 system-ui,sans-serif;color:#1c2430;max-width:62rem"
    )
    assert all(page.REPORT.recognises(io.BytesIO(text.encode())) for text in (first, page.page(NAMES[-1], [])))
