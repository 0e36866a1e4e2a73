"""What each route does, apart from HTTP. Nothing here outlives a request but the model."""

import contextlib
import json
from collections.abc import Iterator

import pandas as pd

from rafa_jax._src.apps.server import messages
from rafa_jax._src.apps.server.messages import Batch, Description, Predictions, Standing, Turn
from rafa_jax._src.apps.shared import GivenRules, suspicion, tabulated
from rafa_jax._src.core.batch import FEW_ROWS
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.columns import CategoryColumn
from rafa_jax._src.data.tables.price_list import find_features
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model.case.case import Case
from rafa_jax._src.model.case.history import Effect, Entry, SavedCase, damaged
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.result import STOP_REASONS
from rafa_jax._src.support.errors import InputError, suggestion

_OUTLOOKS = 5


class Refusal(Exception):
    """Bad input, and the path to its `field` in the body."""

    def __init__(self, message: str, *field: str | int) -> None:
        super().__init__(message)
        self.field = field


@contextlib.contextmanager
def _about(*field: str | int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refusal(str(error), *field) from None


class Service:
    """`rules` override the fitted stopping rules, as the keywords of `Model.start` do."""

    def __init__(self, model: Model, schema: TableSchema, rules: GivenRules) -> None:
        self.model = model
        self.schema = schema
        self.rules = model._fitted.rules_for(**rules).options()
        vectors = schema.vectors or ()
        self._columns = {name_key(column.name): column.name for column in (*schema.value_columns, *vectors)}
        self._exact = {column.name: column for column in schema.value_columns}
        self._vectors = {vector.name for vector in vectors}
        self._optional = {name_key(schema.given_column(i).name) for i in schema.optional or ()}

    def describe(self) -> Description:
        model = self.model
        prices = model.agent.prices
        return Description(
            target=self.schema.target,
            features=model.features,
            schema={str(name): dict(about) for name, about in model.schema.items()},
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
        elif turn.forget is not None:
            with _about("forget"):
                case = self._forgetting(case, turn.forget)
        elif turn.amend:
            with _about("feature"):
                index = self.model._fitted.index(turn.feature)
            with _about("value"):
                self.schema.encode_feature(index, turn.value)
            with _about("amend"):
                case = case.amend(turn.feature, turn.value)
        elif turn.feature is not None:
            case = self._recording(case, turn)
        if "name" in turn.model_fields_set:
            case = case.named(turn.name)
        return self._standing(case, turn.explain)

    def predict(self, batch: Batch) -> Predictions:
        table = pd.DataFrame([self._cells(number, row) for number, row in enumerate(batch.rows)], dtype=object)
        with _about("known"):
            find_features(self.schema.features, batch.known)
        with _about("rows"):
            result = self.model.acquire(table.infer_objects(), known=batch.known, **self.rules)
        table = tabulated(self.model, result, self.rules, batch.probabilities, batch.causes)
        return Predictions(rows=table.to_dict("records"))

    def may_share(self, batch: Batch) -> bool:
        """Whether its answers would be the same in a batch with others' rows.

        Text is read as a number in the light of the other rows, and a policy that samples is seeded by a row's place.
        """
        if len(batch.rows) >= FEW_ROWS or self.model.agent.policy.samples:
            return False
        return all(self._is_clear(name, cell) for row in batch.rows for name, cell in row.items())

    def _is_clear(self, name: str, cell: object) -> bool:
        if (column := self._exact.get(name)) is None:
            return name_key(name) not in self._columns
        is_category = isinstance(column, CategoryColumn) and isinstance(cell, str)
        return cell is None or is_category or self.schema.is_plain(column, cell)

    def _recording(self, case: Case, turn: Turn) -> Case:
        with _about("feature"):
            index = case._unasked(turn.feature)
        if turn.unavailable:
            return case.skip(turn.feature)
        with _about("value"):
            self.schema.encode_feature(index, turn.value)
        with _about("feature"):
            if not turn.free:
                return case.observe(turn.feature, turn.value)
            saved = SavedCase.read(case.to_json())
            entry = Entry(self.schema.features[index], "unavailable" if turn.value is None else "known", turn.value, 0)
            return self._with_known(saved, [*saved.history[: saved.known], entry])

    def _forgetting(self, case: Case, feature: Label) -> Case:
        saved = SavedCase.read(case.to_json())
        name = self.schema.features[find_features(self.schema.features, [feature])[0]]
        others = [entry for entry in saved.history[: saved.known] if entry.feature != name]
        if len(others) == saved.known:
            raise InputError(f"{name!r} was not given as known; a purchase is taken back with undo.")
        return self._with_known(saved, others)

    def _with_known(self, saved: SavedCase, known: list[Entry]) -> Case:
        """The case as if it had started with these values. Its rules, its name and its later steps stay."""
        history = [*known, *saved.history[saved.known :]]
        return self.model.resume(saved._replace(known=len(known), history=history).to_json())

    def _started(self, known: dict[str, object]) -> Case:
        for name, value in known.items():
            with _about("known", name):
                self.schema.encode_feature(find_features(self.schema.features, [name])[0], value)
        with _about("known"):
            return self.model.start(known=known, **self.rules)

    def _resumed(self, saved: object) -> Case:
        with _about("case"):
            try:
                case = self.model.resume(saved if isinstance(saved, str) else json.dumps(saved))
                json.dumps([case.name, case.history], ensure_ascii=False).encode()  # As the reply will have to.
            except (ArithmeticError, AttributeError, RecursionError, UnicodeError):
                raise damaged("one of its values or rules cannot be read") from None
        return case

    def _cells(self, number: int, row: dict[str, object]) -> dict[Label, object]:
        """A column that a row leaves out is refused, or a misspelt name would pass for a blank."""
        cells = {}
        for name, cell in row.items():
            if (column := name if name in self._exact else self._columns.get(name_key(name))) is not None:
                if column in cells:
                    raise Refusal(f"Row {number} names the column {column!r} twice; keep one.", "rows", number, name)
                checked = messages.checked_vector if column in self._vectors else messages.checked_cell
                try:
                    cells[column] = checked(cell)
                except ValueError as error:
                    raise Refusal(str(error), "rows", number, name) from None
        for key, column in self._columns.items():
            if column not in cells and key not in self._optional:
                strays = [name for name in row if name_key(name) not in self._columns]
                message = f"Row {number} has no column {column!r}; give null for a blank. {suggestion(column, strays)}"
                raise Refusal(message.strip(), "rows", number, str(column))
        return cells

    def _standing(self, case: Case, explain: bool) -> Standing:
        return Standing(
            case=case.to_json(),
            name=case.name,
            next_feature=case.next_feature,
            next_features=case.next_features,
            round=case.round,
            rounds=case._rules.rounds,
            round_price=None if case.round is None else case._order_price,
            prediction=case.prediction,
            probabilities=case.probabilities.tolist(),
            interval=None if case.interval is None else list(case.interval),
            spent=case.spent,
            budget=case._rules.budget,
            is_ood=case.is_ood,
            ood_causes=case.ood_causes,
            stop_reason=case.stop_reason,
            can_undo=case.can_undo,
            history=[self._line(case, effect) for effect in case.explain()],
            candidates=self._offers(case) if explain else None,
        )

    def _line(self, case: Case, effect: Effect) -> messages.Line:
        held, amended = case._is_held(effect.feature), effect.feature in case._amended
        return messages.Line(**effect._asdict(), held=held, amended=amended, doubts=self._doubts(effect))

    def _doubts(self, effect: Effect) -> list[str]:
        if effect.value is None:
            return []
        index = self.model._fitted.index(effect.feature)
        columns = self.schema.given_columns(index)
        value = effect.value if isinstance(effect.value, dict) else {columns[0].name: effect.value}
        cells = {name_key(name): cell for name, cell in value.items()}
        return [
            f"The value of {column.name} {why}."
            for column, code in zip(columns, self.schema.encode_feature(index, effect.value), strict=False)
            if (why := suspicion(column, cells.get(name_key(column.name)), code))
        ]

    def _offers(self, case: Case) -> list[messages.Offer]:
        offers = [messages.Offer(feature=c.feature, price=c.price) for c in case.candidates(len(self.schema.features))]
        for offer in offers[:_OUTLOOKS]:
            outlook = case.outlook(offer.feature)
            offer.worth = outlook.worth
            offer.changes = [messages.Change(**change._asdict()) for change in outlook.changes]
        return offers


def _check_parts(turn: Turn) -> None:
    has_value = "value" in turn.model_fields_set
    if turn.case is None and (turn.feature is not None or turn.undo or turn.forget is not None):
        raise Refusal("Give the case as the last reply held it; {} starts one.", "case")
    if turn.case is not None and turn.known:
        raise Refusal("known starts a case; leave out either known or case.", "known")
    if turn.undo and turn.feature is not None:
        raise Refusal("Give either undo or a feature.", "undo")
    if turn.forget is not None and (turn.undo or turn.feature is not None):
        raise Refusal("Give forget without undo or a feature.", "forget")
    if turn.free and turn.unavailable:
        raise Refusal("Give either free or unavailable.", "free")
    if turn.amend and (turn.free or turn.unavailable):
        raise Refusal("Give amend with a value, or with null if there is no valid result.", "amend")
    if turn.feature is None and (has_value or turn.unavailable or turn.free or turn.amend):
        raise Refusal("Name the feature.", "feature")
    if turn.unavailable and turn.value is not None:
        raise Refusal("Give either a value or unavailable.", "value")
    if turn.feature is not None and not (has_value or turn.unavailable):
        raise Refusal('Give the value, null for a blank, or "unavailable": true.', "value")
