"""The form in Chromium, which is found on PATH or in RAFA_TEST_CHROMIUM."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import clinic
from tests.apps.server.serving import serving
from tests.model.test_rounds import in_rounds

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
def page(browser, address, other_address):
    """A phone's. It must raise no error, load nothing from elsewhere, and never scroll sideways."""
    page = browser.new_page(viewport={"width": 360, "height": 740}, base_url=address)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    own = address, other_address, "blob:", "data:"
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request))
    page.dialogs = []
    page.on("dialog", lambda dialog: (page.dialogs.append(dialog.type), dialog.accept()))
    yield page
    assert not faults and page.evaluate("document.documentElement.scrollWidth") <= 360
    page.close()


def settle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def visit(page, address="/"):
    page.goto(address)
    settle(page)


def hold(page):
    """Requests to /case wait in the list that this returns."""
    held = []
    page.route("**/case", lambda route: held.append(route))
    return held


def release(page, held):
    while not held:
        page.evaluate("0")
    (route,) = held
    route.continue_()
    page.unroute("**/case")
    settle(page)


def saved(page):
    with page.expect_download() as download:
        page.click("#save")
    return download.value.suggested_filename, download.value.path().read_text()


def resume(page, data):
    page.set_input_files("#file", {"name": "case.json", "mimeType": "application/json", "buffer": data})
    settle(page)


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
    visit(page)
    result = model.acquire(ROW)
    for feature in (model.features[i] for i in result.order[0] if i >= 0):
        expect(page.locator("#next-title")).to_have_text(f"Next test: {feature}")
        enter(page, *(ROW.at[0, column["name"]] for column in model.schema[feature]["columns"]))
        expect(page.locator("#prediction")).to_be_in_viewport(ratio=1)
    expect(page.locator("#next-title")).to_be_focused()
    page.locator("#total").scroll_into_view_if_needed()
    expect(page.locator("#prediction")).to_be_in_viewport(ratio=1)
    page.fill("#name", "<b>A 17")
    assert page.inner_text("#prediction") == result.prediction[0]
    assert float(page.inner_text("#total")) == result.spent[0]
    page.emulate_media(media="print")
    assert page.is_visible("#history") and page.is_visible("#reason") and not page.is_visible("#undo")
    assert "<b>flu" in page.inner_text("#chances") and "<img src=x>" in page.inner_text("#history")
    assert page.is_visible("#printed-name") and "<b>A 17" in page.inner_text("#printed-name")
    assert page.locator("b, img").count() == 0


def test_slips_alarms_undo_and_a_saved_case(page, model):
    visit(page)
    choose(page, "salt")
    page.get_by_label("Already known").check()
    page.locator("#fields input").focus()
    enter(page, 0.5)
    choose(page, "iron")
    press(page, "Unavailable")
    choose(page, "age")
    page.get_by_label("Already known").uncheck()
    page.locator("#fields input").focus()
    assert "usually" in page.inner_text("#fields")
    enter(page, "old")
    assert "finite number" in page.inner_text("#mistake") and page.input_value("#field-0") == "old"
    enter(page, 900)
    enter(page, 900)
    page.dblclick("#record")
    settle(page)
    assert "far outside" in page.inner_text("#mistake") and len(lines(page)) == 2
    press(page, "Yes, record 900")
    causes = model.start(known={"salt": 0.5}).skip("iron").observe("age", 900).ood_causes
    assert causes and f"Check: {', '.join(causes)}." in page.inner_text("#alarm")
    press(page, "Undo")
    expected = [["salt", "0.5 (known)"], ["iron", "unavailable"]]
    assert lines(page) == expected

    page.fill("#name", "Zoë/17")
    name, text = saved(page)
    case = model.resume(text)
    assert (name, case.name, case.history[1].kind) == ("case-Zoë-17.json", "Zoë/17", "unavailable")
    page.reload()
    settle(page)
    assert lines(page) == expected and page.input_value("#name") == "Zoë/17"
    press(page, "New case")
    assert lines(page) == [] and not page.is_visible("#alarm") and page.input_value("#name") == ""
    resume(page, text.encode("utf-16"))
    for data, cause in ((b"{", "damaged"), (text.encode("cp1252"), "encoding"), (b" " * 60_000, "too large")):
        resume(page, data)
        assert cause in page.inner_text("#problem") and "Error" not in page.inner_text("#problem")
    assert lines(page) == expected and page.input_value("#name") == "Zoë/17" and not page.dialogs


def test_a_value_typed_again_after_undo_goes_to_the_same_test(page, model):
    visit(page)
    assert model.start().next_feature != "salt"
    choose(page, "salt")
    enter(page, 0.5)
    press(page, "Undo")
    enter(page, "<0.6")
    assert lines(page) == [["salt", "<0.6"]] and page.inner_text("#total") == "0.80"
    assert page.inner_text("#notices").count("its bound") == 1


@pytest.mark.slow
def test_what_is_typed_during_a_slow_reply_reaches_no_other_test(page):
    visit(page)
    choose(page, "salt")
    held = hold(page)
    page.keyboard.type("0.5\n\n1")
    expect(page.locator("#test")).to_be_disabled()
    release(page, held)
    page.keyboard.type("2\n")
    assert lines(page) == [["salt", "0.5"]] and page.input_value("#field-0") == ""
    assert "was not taken" in page.inner_text("#mistake")


@pytest.mark.parametrize(("button", "count"), [("#unavailable", 3), ("#undo", 1)])
def test_a_double_click_acts_once_however_quick_the_reply(page, model, button, count):
    visit(page)
    resume(page, model.start().skip("salt").skip("iron").to_json().encode())
    for clicks in (1, 2):
        page.hover(button)
        page.mouse.down(click_count=clicks)
        page.mouse.up(click_count=clicks)
        settle(page)
    assert len(lines(page)) == count


@pytest.mark.slow
def test_known_values_stay_free_and_keep_a_resumed_cases_budget(page, model):
    visit(page)
    resume(page, model.start(1.7).observe("iron", 1.5).to_json().encode())
    page.get_by_label("Already known").check()
    for feature, value in (("age", 50), ("salt", 0.5)):
        choose(page, feature)
        enter(page, value)
    page.reload()
    settle(page)
    press(page, "Undo")
    enter(page, 0.6)
    assert lines(page) == [["age", "50 (known)"], ["salt", "0.6 (known)"], ["iron", "1.5"]]
    assert page.inner_text("#bill") == "Bill: 1.20 of a budget of 1.70"


@pytest.mark.slow
def test_a_reload_that_fails_or_meets_another_model_keeps_the_case(page, model, other_address):
    visit(page)
    choose(page, "salt")
    enter(page, 0.5)
    failures = [
        ("**/model", lambda route: route.abort(), "does not answer"),
        ("**/case", lambda route: route.fulfill(status=502, body="<html>"), "status 502"),
        ("**/case", lambda route: route.fulfill(json={"log_in": True}), "other than the server"),
        ("**/case", lambda route: route.fulfill(response=route.fetch(url=f"{other_address}/case")), "other prices"),
    ]
    for pattern, failure, message in failures:
        page.route(pattern, failure, times=1)
        page.reload()
        settle(page)
        assert message in page.inner_text("#problem") and lines(page) == [["salt", "0.5"]]
    assert page.dialogs == ["beforeunload"] * len(failures)
    assert model.resume(saved(page)[1]).spent == 0.8
    press(page, "Try again")
    assert lines(page) == [["salt", "0.5"]] and page.is_visible("#record") and not page.is_visible("#problem")


@pytest.mark.slow
def test_a_request_that_hangs_says_so_and_leaves_save_and_the_typed_value(page):
    page.clock.install()
    visit(page)
    choose(page, "salt")
    enter(page, 0.5)
    choose(page, "age")
    held = hold(page)
    page.keyboard.type("50\n")
    page.clock.fast_forward(2000)
    expect(page.locator("#waiting")).to_be_in_viewport()
    assert [entry["value"] for entry in json.loads(saved(page)[1])["history"]] == ["0.5"]
    page.clock.fast_forward(30_000)
    expect(page.locator("#mistake")).to_contain_text("does not answer")
    page.keyboard.press("Enter")
    page.clock.fast_forward(2000)
    press(page, "Stop waiting")
    assert "stopped waiting" in page.inner_text("#mistake")
    for route in held:
        route.abort()
    page.unroute("**/case")
    page.keyboard.press("Enter")
    settle(page)
    assert lines(page) == [["salt", "0.5"], ["age", "50"]]


def test_under_a_root_path_a_test_that_is_0_or_1_offers_just_those(page, other_address):
    visit(page, f"{other_address}/rafa")
    choose(page, "salt")
    enter(page, 0.5)
    assert page.get_by_role("radio").count() == 2 and lines(page) == []
    page.get_by_label("1 (yes)").check()
    press(page, "Record")
    assert lines(page) == [["salt", "1"]]


def test_the_openapi_page_needs_no_network(page, other_address):
    page.goto(f"{other_address}/rafa/docs")
    expect(page.locator(".opblock-summary-path")).to_have_text(["/model", "/case", "/predict"])


def test_a_rounds_results_come_in_any_order_survive_a_reload_and_can_be_amended(browser):
    with serving(in_rounds()) as address, browser.new_page(base_url=address) as page:

        def record(value):
            page.fill("#field-0", value)
            page.keyboard.press("Enter")
            settle(page)

        visit(page)
        expect(page.locator("#pending span")).to_have_text(["iron", "salt"])
        page.get_by_label("Give the result of salt").click()
        record("0.5")
        visit(page)
        expect(page.locator("#round-title")).to_have_text("Round 1 of at most 2: still pending")
        expect(page.locator("#history tbody td")).to_have_text(["0.5Amend", "waits for its round", "0.80"])
        record("1.5")
        page.get_by_label("Amend salt").click()
        record("-0.5")
        history = json.loads(saved(page)[1])["history"]
        assert [(line["value"], line["price"]) for line in history] == [("-0.5", 0.8), ("1.5", 0.7)]
        expect(page.locator("#next-title")).to_have_text("Next test: ratio")
