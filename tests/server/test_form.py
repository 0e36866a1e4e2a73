"""The form in Chromium, which is found on PATH or in RAFA_TEST_CHROMIUM."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import clinic

CHROMIUM = os.environ.get("RAFA_TEST_CHROMIUM") or shutil.which("chromium")
ROW = clinic.patients(1, seed=4, blank=0)[0].round(2)
pytestmark = pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="needs Chromium")
expect.set_options(timeout=90_000)  # The first request compiles.


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[offline, "--no-proxy-server"])


@pytest.fixture
def page(browser, address):
    """A phone's. It must raise no error, load nothing from elsewhere, and never scroll sideways."""
    page = browser.new_page(viewport={"width": 360, "height": 740}, base_url=address)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith((address, "blob:", "data:")) or faults.append(request))
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    assert not faults and page.evaluate("document.documentElement.scrollWidth") <= 360
    page.close()


def settle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def enter(page, *texts):
    for i, text in enumerate(texts):
        page.keyboard.press("Control+A")
        page.keyboard.type(str(text))
        page.keyboard.press("Enter" if i == len(texts) - 1 else "Tab")
    settle(page)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    settle(page)


def choose(page, feature):
    options = page.locator("#test option").all_text_contents()
    page.select_option("#test", label=next(text for text in options if text.startswith(feature)))
    page.locator("#fields input").first.focus()


def lines(page):
    return [row.locator("th, td").all_inner_texts()[:2] for row in page.locator("#history tbody tr").all()]


def test_a_case_is_walked_by_keyboard_and_printed(page, model):
    page.goto("/")
    settle(page)
    result = model.acquire(ROW)
    for feature in (model.features[i] for i in result.order[0] if i >= 0):
        expect(page.locator("#next-title")).to_have_text(f"Next test: {feature}")
        enter(page, *(ROW.at[0, column["name"]] for column in model.schema[feature]["columns"]))
    expect(page.locator("#next-title")).to_be_focused()
    assert page.inner_text("#prediction") == result.prediction[0]
    assert float(page.inner_text("#total")) == result.spent[0]
    page.emulate_media(media="print")
    assert page.is_visible("#history") and page.is_visible("#reason") and not page.is_visible("#undo")
    assert "<b>flu" in page.inner_text("#chances") and "<img src=x>" in page.inner_text("#history")
    assert page.locator("b, img").count() == 0


def test_slips_alarms_undo_and_a_saved_case(page, model, tmp_path):
    page.goto("/")
    settle(page)
    choose(page, "salt")
    page.get_by_label("Already known").check()
    page.locator("#fields input").focus()
    enter(page, 0.5)
    choose(page, "iron")
    press(page, "Unavailable")
    choose(page, "age")
    assert "usually" in page.inner_text("#fields")
    enter(page, "old")
    assert "finite number" in page.inner_text("#mistake") and page.input_value("#field-0") == "old"
    enter(page, 900)
    assert "far outside" in page.inner_text("#mistake") and len(lines(page)) == 2
    enter(page, 900)
    causes = model.start(known={"salt": 0.5}).skip("iron").observe("age", 900).ood_causes
    assert causes and f"Check: {', '.join(causes)}." in page.inner_text("#alarm")
    press(page, "Undo")
    expected = [["salt", "0.5 (known)"], ["iron", "unavailable"]]
    assert lines(page) == expected

    with page.expect_download() as download:
        press(page, "Save")
    download.value.save_as(tmp_path / "case.json")
    assert model.resume((tmp_path / "case.json").read_text()).history[1].kind == "unavailable"
    page.reload()
    settle(page)
    assert lines(page) == expected
    press(page, "New case")
    assert lines(page) == [] and not page.is_visible("#alarm")
    page.set_input_files("#file", tmp_path / "case.json")
    expect(page.locator("#history tbody tr")).to_have_count(2)
    page.set_input_files("#file", {"name": "other.json", "mimeType": "application/json", "buffer": b"{}"})
    expect(page.locator("#problem")).to_contain_text("damaged")
    assert lines(page) == expected


def test_the_openapi_page_needs_no_network(page):
    page.goto("/docs")
    expect(page.locator(".opblock-summary-path")).to_have_text(["/model", "/case", "/predict"])
