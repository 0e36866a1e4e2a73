"""What the routes take and give. These classes also make the OpenAPI page."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool

_LONGEST_TEXT = 1000
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can spell one, and no library reads it.


def checked_cell(value: object) -> object:
    """Raises `ValueError` unless it is one cell of a table."""
    if isinstance(value, dict | list):
        raise ValueError("give one number or text, or null for a blank")
    if len(str(value)) > _LONGEST_TEXT:
        raise ValueError(f"give at most {_LONGEST_TEXT:,} characters")
    if isinstance(value, str) and _HALF_CHARACTER.search(value):
        raise ValueError("give whole characters, with no lone surrogates")
    if isinstance(value, int) and abs(value) >= 2**63:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def checked_vector(value: object) -> object:
    """As `checked_cell`, but it may be a list of numbers too."""
    if isinstance(value, list) and value and all(isinstance(each, int | float | None) for each in value):
        return list(map(checked_cell, value))
    return checked_cell(value)


def _value(value: object) -> object:
    return (
        {checked_cell(name): checked_vector(cell) for name, cell in value.items()}
        if isinstance(value, dict)
        else checked_vector(value)
    )


def _feature(name: object) -> object:
    if isinstance(name, bool) or not isinstance(name, str | int):
        raise ValueError("give the name of a feature")
    return checked_cell(name)


def _saved(case: object) -> object:
    if not isinstance(case, str | dict | None):
        raise ValueError("give the case as the last reply held it")
    return case


Label = Any  # A feature or a class as the table names it. A union would let pydantic turn it into another type.
Name = Annotated[str, Field(max_length=_LONGEST_TEXT)]
Feature = Annotated[Label, AfterValidator(_feature)]
Value = Annotated[object, AfterValidator(_value)]


class Turn(BaseModel):
    """Without `case` it starts one. With `case` alone it changes nothing, which is how a saved case is resumed."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{}]})

    known: dict[Name, Value] | None = Field(
        default=None, description="Values at hand when the case starts; they are free."
    )
    case: Annotated[object, AfterValidator(_saved)] = Field(default=None, description="As the last reply held it.")
    feature: Feature = Field(default=None, description="Any legal feature, not only the proposed one.")
    value: Value = Field(default=None, description="Null for a blank, a list for a vector, an object for many columns.")
    unavailable: StrictBool = Field(default=False, description="In place of a value, if the feature cannot be had.")
    free: StrictBool = Field(default=False, description="The value was at hand, so it joins the known ones.")
    amend: StrictBool = Field(default=False, description="Corrects a recorded value, or gives one that was skipped.")
    forget: Feature = Field(default=None, description="A known feature, whose value is taken back.")
    name: Name | None = Field(default=None, description="What to call the case; it is saved with it.")
    undo: StrictBool = Field(default=False, description="Takes back the last value.")
    explain: StrictBool = Field(default=False, description="Adds the candidates, and what the first few could change.")


class Line(BaseModel):
    """A line of the bill. `before` and `after` are the chance of the present answer, or a number's estimate."""

    feature: Label
    kind: str = Field(description="known, bought, blank or unavailable")
    value: object
    price: float
    before: float
    after: float
    held: bool = Field(description="The result counts once the rest of its round is in.")
    amended: bool
    doubts: list[str] = Field(description="Why the value deserves a second look.")


class Change(BaseModel):
    """Results that would change the answer, the answer then, and their chance."""

    result: str
    prediction: Label
    chance: float


class Offer(BaseModel):
    """A feature that can be bought now, its price with any unpaid fee, and the error cost that it should save."""

    feature: Label
    price: float
    worth: float | None = None
    changes: list[Change] | None = None


class Standing(BaseModel):
    """A case so far."""

    case: str = Field(description="Send it back with the next value. It holds the values, and is the only copy.")
    name: str | None
    next_feature: Label = Field(description="Null once the case has stopped.")
    next_features: list[Label] = Field(description="What to order together, less what has come back.")
    round: int | None = Field(description="Theirs, from 0. Null without rounds, for a free feature, and at the end.")
    rounds: int | None = Field(description="The most that this case may have.")
    round_price: float | None = Field(description="Of `next_features` together, with each fee once.")
    prediction: Label
    probabilities: list[float] = Field(description="In the order of the model's classes.")
    interval: list[float | None] | None = Field(description="For a numeric target. An end with no bound is null.")
    spent: float
    budget: float
    is_ood: bool
    ood_causes: list[Label]
    stop_reason: str | None
    can_undo: bool
    history: list[Line]
    candidates: list[Offer] | None = Field(description="With `explain`; the proposed feature comes first.")
    notices: list[str] = []


class Batch(BaseModel):
    """Rows whose values are all at hand."""

    model_config = ConfigDict(extra="forbid")

    rows: list[dict[Name, object]] = Field(min_length=1, description="Each names every column, with null for a blank.")
    known: list[Feature] = Field(default=[], description="Features that are at hand for every row, and free.")
    probabilities: StrictBool = Field(default=False, description="Adds every class's probability.")
    causes: StrictBool = Field(default=False, description="Adds the features that raised each alarm.")


class Predictions(BaseModel):
    """The fields of `rafa predict` for each row, in the order of the request."""

    rows: list[dict[str, object]]
    notices: list[str] = []


class Description(BaseModel):
    """The model, and the stopping rules of a new case."""

    target: Label
    features: list[Label]
    schema_: dict[str, dict[str, object]] = Field(alias="schema", description="Each feature's price, kind and range.")
    classes: list[Label] = Field(description="Those of a numeric target are ranges of it.")
    budget: float
    error_cost: object
    confidence: float | None
    tolerance: float | None
    rounds: int | None = Field(description="The most times that a case waits for results.")
    coverage: float | None = Field(description="Of a numeric target's interval.")
    blanks_count: bool = Field(description="Whether a blank result is paid for or is evidence, unlike `unavailable`.")
    stop_reasons: dict[str, str]
