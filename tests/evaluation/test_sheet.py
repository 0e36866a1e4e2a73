"""The page in a browser: its protocol followed as a reader would, on one sheet, and nothing cut off or too small."""

import re

import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from tests import clinic
from tests.apps.server import test_form

pytestmark = [pytest.mark.slow, test_form.pytestmark]
browser = test_form.browser
ROWS, LABELS = clinic.patients(300, seed=5)
A4 = {"width": 680, "height": 1009}  # Within the margins.


@pytest.fixture(scope="module")
def model():
    return rafa.fit(*clinic.patients(800), costs=clinic.COSTS, error_cost=20, unobtainable=True, method="protocol")


@pytest.fixture(scope="module")
def page(model, browser, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    rows = ROWS.assign(seen=pd.date_range("2024-01-01", periods=300, freq="29h"), site=np.tile(["x" * 150, "y"], 150))
    rafa.evaluate(model, rows, LABELS, by=["seen", "site"]).save(path)
    page = browser.new_page()
    page.goto(path.as_uri())
    return page


def applies(words, value):
    if pd.isna(value):
        return "no result" in words
    if isinstance(value, str):
        return value in words.split(" or ")
    low, high = (re.search(form, words) for form in (r"above ([-\d.]+)", r"([-\d.]+)(?= or less)|(?<=up to )([-\d.]+)"))
    return words != "no result" and (not low or value > float(low[1])) and (not high or value <= float(high[0]))


def test_following_the_sheet_gives_the_models_answer_for_every_row(model, page):
    steps = [[line.inner_text() for line in step.locator("p").all()] for step in page.locator(".sheet li").all()]
    rows = ROWS.copy()
    for feature, needed in clinic.REQUIRES.items():
        rows.loc[rows[list(needed)].isna().any(axis=1), clinic.COLUMNS[feature]] = np.nan
    answers = []
    for _, row in rows.iterrows():
        action = "go to step 1"
        while number := re.search(r"go to step (\d+)", action):
            question, *ways = steps[int(number[1]) - 1]
            value = row[re.search(r"Look at (\w+)", question)[1]]
            (action,) = [way for way in ways if applies(way.partition("→")[0].strip(), value)] or [
                way for way in ways[1:] if way.startswith("anything else")
            ]
        answers.append(re.search(r"answer (\w+)", action)[1])
    assert answers == model.acquire(ROWS).prediction.tolist() and len(steps) > 2


def test_printing_cuts_nothing_off_and_the_protocol_fits_one_sheet(page):
    page.set_viewport_size(A4)
    page.emulate_media(media="print")
    rights = "[...document.querySelectorAll('td, th, p, svg')].map(each => each.getBoundingClientRect().right)"
    assert max(page.evaluate(rights)) <= A4["width"] + 1
    assert page.locator(".sheet").bounding_box()["height"] < A4["height"]


def test_a_phone_can_read_the_plots(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(media="screen")
    scale = "Math.hypot(each.getScreenCTM().a, each.getScreenCTM().b)"
    sizes = f"[...document.querySelectorAll('text')].map(each => parseFloat(getComputedStyle(each).fontSize) * {scale})"
    assert min(page.evaluate(sizes)) > 11 and page.evaluate("document.documentElement.scrollWidth") <= 360
