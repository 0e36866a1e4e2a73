"""What each route does, apart from HTTP. Nothing here outlives a request but the model."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from rafa_jax._src.model.case import Case, Effect
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.result import STOP_REASONS
from rafa_jax._src.model.tabulate import tabulated
from rafa_jax._src.server import messages
from rafa_jax._src.server.messages import Batch, Description, Predictions, Standing, Turn
from rafa_jax._src.support.errors import InputError, suggestion
from rafa_jax._src.tables.cells import name_key
from rafa_jax._src.tables.columns import doubt
from rafa_jax._src.tables.price_list import find_features
from rafa_jax._src.tables.schema import TableSchema

_OUTLOOKS = 5


class Refusal(Exception):
    """Bad input, and the path to its `field` in the body."""

    def __init__(self, message: str, *field: str | int) -> None:
        super().__init__(message)
        self.field = field


@contextlib.contextmanager
def _about(*field: str | int, errors: type[Exception] = InputError) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise Refusal(str(error), *field) from None


class Service:
    """`rules` override the fitted stopping rules, as the keywords of `Model.start` do."""

    def __init__(self, model: Model, schema: TableSchema, rules: dict[str, Any]) -> None:
        self.model = model
        self.schema = schema
        self.rules = dataclasses.asdict(model._rules_for(**rules))
        self._indices = {name: i for i, name in enumerate(model.features)}
        self._columns = {name_key(column.name): column.name for column in schema.value_columns}
        self._optional = {name_key(schema.columns[i].name) for i in schema.optional or ()}

    def describe(self) -> Description:
        model = self.model
        prices = model.agent.prices
        return Description(
            target=self.schema.target,
            features=model.features,
            schema={str(name): about for name, about in model.schema.items()},
            classes=model.classes,
            coverage=None if model.agent.bins is None else model.agent.bins.coverage,
            blanks_count=bool(prices.charges_blanks or prices.first_flag),
            stop_reasons=STOP_REASONS,
            **self.rules,
        )

    def advance(self, turn: Turn) -> Standing:
        _check_parts(turn)
        case = self._started(turn.known or {}) if turn.case is None else self._resumed(turn.case)
        if turn.undo:
            with _about("undo"):
                case = case.undo()
        elif turn.feature is not None:
            with _about("feature"):
                index = case._unasked(turn.feature)
            if turn.unavailable:
                case = case.skip(turn.feature)
            else:
                with _about("value"):
                    self.schema.encode_feature(index, turn.value)
                with _about("feature"):
                    case = case.observe(turn.feature, turn.value)
        return self._standing(case, turn.explain)

    def predict(self, batch: Batch) -> Predictions:
        table = pd.DataFrame([self._cells(number, row) for number, row in enumerate(batch.rows)], dtype=object)
        with _about("known"):
            find_features(self.schema.features, batch.known)
        with _about("rows"):
            result = self.model.acquire(table.infer_objects(), known=batch.known, **self.rules)
        return Predictions(rows=tabulated(self.model, result, batch.probabilities, batch.causes).to_dict("records"))

    def _started(self, known: dict[str, Any]) -> Case:
        for name, value in known.items():
            with _about("known", name):
                self.schema.encode_feature(find_features(self.schema.features, [name])[0], value)
        with _about("known"):
            return self.model.start(known=known, **self.rules)

    def _resumed(self, saved: str | dict[str, Any]) -> Case:
        with _about("case"):
            try:
                return self.model.resume(saved if isinstance(saved, str) else json.dumps(saved))
            except (ArithmeticError, AttributeError, RecursionError):
                raise InputError("The saved case is damaged; restore it from a copy.") from None

    def _cells(self, number: int, row: dict[str, Any]) -> dict[Any, Any]:
        """A column that a row leaves out is refused, or a misspelt name would pass for a blank."""
        cells = {}
        for name, cell in row.items():
            if (column := self._columns.get(name_key(name))) is not None:
                if column in cells:
                    raise Refusal(f"Row {number} names the column {column!r} twice; keep one.", "rows", number, name)
                with _about("rows", number, name, errors=ValueError):
                    cells[column] = messages.checked_cell(cell)
        for key, column in self._columns.items():
            if column not in cells and key not in self._optional:
                strays = [name for name in row if name_key(name) not in self._columns]
                message = f"Row {number} has no column {column!r}; give null for a blank. {suggestion(column, strays)}"
                raise Refusal(message.strip(), "rows", number, str(column))
        return cells

    def _standing(self, case: Case, explain: bool) -> Standing:
        return Standing(
            case=case.to_json(),
            next_feature=case.next_feature,
            prediction=case.prediction,
            probabilities=case.probabilities.tolist(),
            interval=None if case.interval is None else list(case.interval),
            spent=case.spent,
            budget=case._setting.rules.budget,
            is_ood=case.is_ood,
            ood_causes=case.ood_causes,
            stop_reason=case.stop_reason,
            can_undo=case.can_undo,
            history=[messages.Line(**effect._asdict(), doubts=self._doubts(effect)) for effect in case.explain()],
            candidates=self._offers(case) if explain else None,
        )

    def _doubts(self, effect: Effect) -> list[str]:
        if effect.value is None:
            return []
        index = self._indices[effect.feature]
        pairs = zip(self.schema.columns_of(index), self.schema.encode_feature(index, effect.value), strict=False)
        return [f"The value of {column.name} {why}." for column, code in pairs if (why := doubt(column, code))]

    def _offers(self, case: Case) -> list[messages.Offer]:
        offers = [messages.Offer(feature=c.feature, price=c.price) for c in case.candidates(len(self._indices))]
        for offer in offers[:_OUTLOOKS]:
            outlook = case.outlook(offer.feature)
            offer.worth = outlook.worth
            offer.changes = [messages.Change(**change._asdict()) for change in outlook.changes]
        return offers


def _check_parts(turn: Turn) -> None:
    has_value = "value" in turn.model_fields_set
    if turn.case is None and (turn.feature is not None or turn.undo):
        raise Refusal("Give the case as the last reply held it; {} starts one.", "case")
    if turn.case is not None and turn.known:
        raise Refusal("known starts a case; leave out either known or case.", "known")
    if turn.undo and turn.feature is not None:
        raise Refusal("Give either undo or a feature.", "undo")
    if turn.feature is None and (has_value or turn.unavailable):
        raise Refusal("Name the feature.", "feature")
    if turn.unavailable and turn.value is not None:
        raise Refusal("Give either a value or unavailable.", "value")
    if turn.feature is not None and not (has_value or turn.unavailable):
        raise Refusal('Give the value, null for a blank, or "unavailable": true.', "value")
