"""A saved case that was changed is read as it stands or refused in plain words."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rafa_jax as rafa
from rafa_jax._src.model.case.history import Entry, SavedCase

RULES = {"budget": 2.5, "error_cost": None, "confidence": 0.9, "tolerance": None}
CASE = SavedCase("abc", RULES, 1, [Entry("age", "known", 61, 0.0), Entry("ward", "unavailable", None, 0.0)], "Zoë")
TEXT = CASE.to_json()


@given(st.text(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_a_case_reads_back_from_any_unicode_file(name, encoding):
    case = CASE._replace(name=name)
    assert SavedCase.read(case.to_json().encode(encoding)) == SavedCase.read("\ufeff" + case.to_json()) == case


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        (TEXT[:30], "from line 3 on"),
        ("[1]", "holds no case"),
        ("[" * 5000, "cannot be read"),
        (TEXT.replace('"format_version": 1', '"format_version": "1"'), "'format_version' is wrong"),
        (TEXT.replace('"confidence": 0.9,', ""), "'confidence' is missing"),
        (TEXT.replace("61", "NaN"), "a number or a list"),
        (TEXT.replace("2.5", "null"), "'budget' is wrong"),
        (TEXT.replace('"error_cost": null', '"error_cost": "costs.csv"'), "'error_cost' is wrong"),
        (TEXT.replace('"tolerance"', '"patience"'), "unknown rule"),
        (TEXT.replace('"value": null', '"value": "east"'), "entry 2 of its history, the 'kind'"),
        (TEXT.replace('"ward"', '"age"'), "twice"),
        (json.dumps(json.loads(TEXT) | {"known": 3}), "'known'"),
        (json.dumps(json.loads(TEXT) | {"history": [7]}), "'feature' is missing"),
    ],
    ids=lambda value: value[-20:],
)
def test_damage_is_named_in_plain_words(text, cause):
    with pytest.raises(rafa.InputError, match=re.escape(cause)) as refusal:
        SavedCase.read(text, "abc")
    assert "Error" not in str(refusal.value)
