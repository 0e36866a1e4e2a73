"""`rafa.fit`: checks the user's data and options, and hands the problem to a method."""

import contextlib
import dataclasses
import hashlib
import numbers
from collections.abc import Iterable, Mapping, Sequence

import jax
import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.precision import own_config
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.data.preparation import are_images, prepare_images, prepare_table
from rafa_jax._src.data.schema import ErrorCost, Label, PriceList, Table, Target, Validation
from rafa_jax._src.data.tables.inputs import Declarations, as_list
from rafa_jax._src.methods import reserving as promises
from rafa_jax._src.methods.auto.method import Auto
from rafa_jax._src.methods.auto.protocol import Protocol
from rafa_jax._src.methods.base import Method
from rafa_jax._src.methods.baselines import Greedy
from rafa_jax._src.methods.registry import METHODS
from rafa_jax._src.model.calibration.calibrator import lower_budgets
from rafa_jax._src.model.functions.feature import Features, Item
from rafa_jax._src.model.functions.labelled import fit_on_items
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.provenance import with_provenance
from rafa_jax._src.support import files, process
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.train import format_1
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.work_folder import WorkFolder

_LONG_EPISODE = 100
_COVERAGE = 0.9


@own_config
@with_provenance
def fit(
    data: Table | Iterable[Item],
    target: Target,
    *,
    features: Features | None = None,
    patch: int | None = None,
    costs: PriceList | None = None,
    budget: float | None = None,
    error_cost: ErrorCost | None = None,
    confidence: float | None = None,
    rounds: int | None = None,
    regression: bool | None = None,
    coverage: float = _COVERAGE,
    tolerance: float | None = None,
    sensitivity: Mapping[Label, float] | None = None,
    sensitivity_confidence: float = 0.975,
    known: Sequence[Label] = (),
    charge_blanks: bool = False,
    informative_blanks: bool = False,
    unobtainable: bool | Sequence[Label] = (),
    method: str | Method = "auto",
    seed: int = 0,
    policy: str = "auto",
    surrogate: str = "auto",
    validation: Validation | None = None,
    groups: Target = None,
    categorical: Sequence[Label] = (),
    numeric: Sequence[Label] = (),
    ignore: Sequence[Label] = (),
    blanks: Sequence[str] = (),
    decimal: str | None = None,
    false_alarm_rate: float = 0.05,
    workdir: files.PathLike | None = None,
    progress: bool = False,
) -> Model:
    """Trains a model that buys one feature at a time.

    Args:
      data: A data frame, an array, or a CSV, xlsx or Parquet file. An array `(rows, height, width)`, with or without
        a last axis of channels, holds images if its values lie from 0 to 255; `auto` reads it as a table.
      target: The name of the label's column, or the labels themselves. With None, the model reconstructs each row.
      features: A function or a `Feature` for each name. `data` is then any items, and each feature is computed once
        for each. The values are kept in `workdir`.
      patch: For images, a purchase reveals a square of so many pixels a side; patches count row by row. `auto` then
        uses `greedy`.
      costs: A price list (a file or a DataFrame), a mapping from column to price, or one price for each column,
        pixel or patch. By default each costs 1.
      budget: A hard cap on each case's bill; by default the price of everything.
      error_cost: What a wrong answer costs: one number, or a table of true class by predicted class. For a numeric
        target, the cost of one unit of absolute error.
      confidence: Stop once a class is this likely.
      rounds: The most times that a case waits for results. Each round's tests are chosen before any of them is seen.
      regression: Whether the target is a number to estimate. By default it is if it looks continuous.
      coverage: How often the interval of a numeric target holds its true value.
      tolerance: Stop once half that interval is this narrow.
      sensitivity: The least recall of some classes, such as `{"ill": 0.95}`.
      sensitivity_confidence: How sure it must be that each of those floors holds on new rows.
      known: Features that are at hand for every case, and so free.
      charge_blanks: Whether asking for a value that turns out blank is paid for.
      informative_blanks: Whether finding a blank is evidence about the target.
      unobtainable: Priced features whose blanks will be blank in use too, or True for all. In any other, a blank means
        that the test was not ordered, and in use it can be had and is billed.
      method: `auto`, `protocol`, `robust`, `gsmrl`, `lspi`, `greedy`, `static`, `random`, `compiled`, `gdfs`, `dime`,
        `sefa` or `aaco`; or a `Method` with its settings.
      seed: The same seed, versions, devices and cores give the same model.
      policy: For `auto`: `greedy`, `anchored`, `lookahead`, `static`, `tree` or `ppo`, in place of its own choice.
      surrogate: For `auto`: `linear`, `mixture`, `forest`, `mlp`, `boosting` or `tree`, in place of a stack.
      validation: Rows like `data`, or `(x, y)`; by default a fifth of `data` is held out.
      groups: A column, or a value for each row, such as the patient. A group stays on one side of every split.
        Copies, near copies and a repeated identifier are found unasked; False takes every row for independent.
      categorical: Columns that are categories, kept exactly as written.
      numeric: Columns that are numbers.
      ignore: Columns to leave out.
      blanks: More texts that mean a blank, such as `ND`.
      decimal: The decimal mark, `.` or `,`, where the data do not settle it.
      false_alarm_rate: How often `is_ood` may be true for ordinary rows.
      workdir: A folder for checkpoints. With one, the same call resumes, and training uses every device.
      progress: Whether to show progress bars on stderr.

    Raises:
      InputError: Before any training, if the input cannot be used.

    >>> model = rafa.fit(x, y, budget=2, method="lspi")
    >>> model
    Model(4 features, 3 classes, budget=2)
    >>> bool((model.acquire(x).prediction == y).mean() > 0.85)
    True
    """
    options = dict(locals())
    process.require_unforked()
    _check_options(seed, regression=regression, charge_blanks=charge_blanks, informative_blanks=informative_blanks)
    false_alarm_rate = promises.checked_share(false_alarm_rate, "false_alarm_rate")
    coverage = promises.checked_share(coverage, "coverage")
    sensitivity_confidence = promises.checked_share(sensitivity_confidence, "sensitivity_confidence")
    if target is None and (regression or sensitivity is not None or informative_blanks):
        raise InputError("regression, sensitivity and informative_blanks need a target; give one, or leave them out.")
    if patch is not None and (features is not None or not are_images(data)):
        raise InputError("patch needs images: an array (rows, height, width), with any channels last, from 0 to 255.")
    method = _method(method, policy, surrogate, reconstructs=target is None, in_patches=patch is not None)
    if features is not None:
        return fit_on_items(fit, options)
    driver = Driver(seed, devices=Devices.local(), progress=progress)
    # Only a run with a work folder spans several hosts.
    with contextlib.nullcontext() if workdir is None else Driver.together():
        rng = driver.rng("split")
        if are_images(data) and not isinstance(method, Auto):
            if decimal or any(map(len, (categorical, numeric, ignore, blanks))):
                raise InputError(
                    "categorical, numeric, ignore, blanks and decimal describe a table; leave them out for images."
                )
            if regression or informative_blanks or as_list(known, "known"):
                raise InputError("regression, known and informative_blanks need a table; flatten the images first.")
            rows = vars(prepare_images(rng, data, target, costs, validation, groups, 1 if patch is None else patch))
        else:
            declared = Declarations(categorical, numeric, ignore, blanks, decimal, known, informative_blanks)
            unobtainable = True if charge_blanks else unobtainable
            rows = vars(
                prepare_table(
                    rng, data, target, costs, validation, groups, declared, unobtainable, regression, coverage
                )
            )
        problem = Problem(**rows, budgets=())
        if coverage != _COVERAGE and not problem.ordered:
            raise InputError("coverage is for a numeric target; ask for regression, or leave it out.")
        labelled = np.concatenate([problem.train.y, problem.validation.y]) if validation is None else problem.train.y
        problem = dataclasses.replace(
            _with_budget(problem, budget),
            prices=problem.prices.replace(charges_blanks=bool(charge_blanks)),
            tolerance=tolerance,
            error_cost=error_cost,
            confidence=confidence,
            rounds=rounds,
            false_alarm_rate=false_alarm_rate,
            class_counts=np.bincount(labelled, minlength=len(problem.classes)),
        )
        _review(problem, method)
        if problem.ordered and sensitivity is not None:
            raise InputError("sensitivity is for classes, and the target is a number; leave it out.")
        if sensitivity is not None:
            problem = promises.reserve_for_floor(driver.rng("reserve"), problem, sensitivity, sensitivity_confidence)
    return _trained(problem, method, driver, workdir, progress)


def _trained(problem: Problem, method: Method, driver: Driver, workdir: files.PathLike | None, progress: bool) -> Model:
    if workdir is None:
        return method.fit(problem, driver)
    digest, scope = format_1.beside_other_rows(workdir, _digest(problem))
    options = {"charge_blanks": problem.prices.charges_blanks, "known": list(problem.prices.given or ())}
    options["mandatory"] = list(problem.prices.mandatory or ())
    identity = {"method": method.name, "seed": int(driver.seed), "data": digest} | problem.rules.as_dict()
    folder = WorkFolder(workdir, identity | {name: value for name, value in options.items() if value})
    method = folder.resumed(method.sized_for(problem), method.given())
    with folder.claimed():
        return method.fit(problem, Driver(driver.seed, folder.path, progress=progress).scoped(scope))


def _check_options(seed: object, **switches: object) -> None:
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise InputError(f"seed is {seed!r}; give a whole number of 0 or more.")
    for name, value in switches.items():
        if not isinstance(value, bool | np.bool_ | None):
            raise InputError(f"{name} is {value!r}; give True or False.")


def _method(method: object, policy: str, surrogate: str, reconstructs: bool, in_patches: bool) -> Method:
    if isinstance(method, str) and method in METHODS:
        method = METHODS[method]()
    if not isinstance(method, Method):
        raise InputError(f"There is no method {method!r}; choose from {', '.join(METHODS)}, or give a Method object.")
    choices = {name: value for name, value in {"policy": policy, "surrogate": surrogate}.items() if value != "auto"}
    if choices and (reconstructs or not isinstance(method, Auto)):
        raise InputError("policy and surrogate belong to the method auto, with a target; leave them out.")
    if in_patches and (choices or isinstance(method, Protocol)):
        raise InputError("policy, surrogate and a protocol are for a table; leave them out, or leave out patch.")
    if (reconstructs or in_patches) and isinstance(method, Auto) and not isinstance(method, Protocol):
        return Greedy(detector=method.detector)
    return method.updated(choices)


def _with_budget(problem: Problem, budget: float | None) -> Problem:
    """Lower budgets are trained for too, since a user may lower it later."""
    prices = problem.prices
    total = money.one_in_currency(prices.total, prices.unit)
    budget = money.checked_amount(total if budget is None else budget, "The budget")
    # Finding a blank takes a step of `rollout`'s scan, so a table's horizon leaves room for many.
    roomy = min(prices.features, 4 * prices.most_purchases(prices.units(budget)) + 32)
    whole = problem.layout.pixels and not np.isnan(problem.sample).any()
    return dataclasses.replace(
        problem, budgets=(*lower_budgets(prices, budget), budget), horizon=None if whole else roomy
    )


def _review(problem: Problem, method: Method) -> None:
    if problem.reconstructs and (problem.error_cost is not None or problem.confidence is not None):
        raise InputError("A reconstruction model stops at its budget; leave out error_cost and confidence.")
    _ = problem.rules  # Checks them.
    if problem.steps > _LONG_EPISODE and not isinstance(method, Auto):
        notice(f"Training on episodes of {problem.steps} purchases is slow; a lower budget makes it faster.")


def _digest(problem: Problem) -> str:
    """Of the rows and prices, which must be the same for a run to resume."""
    digest = hashlib.sha256()
    for array in jax.tree.leaves((problem.train, problem.validation, problem.prices)):
        # Half precision, so that another machine's rounding of the encoded values rarely matters.
        digest.update(np.asarray(array, np.float16 if array.dtype.kind == "f" else None).tobytes())
    return digest.hexdigest()[:16]
