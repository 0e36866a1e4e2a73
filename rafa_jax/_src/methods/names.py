"""The choices of `rafa.fit`, apart from their code, so that `rafa --help` can list them without importing JAX."""

from typing import Literal, get_args

PolicyName = Literal["auto", "greedy", "anchored", "lookahead", "static", "tree", "ppo"]
SurrogateName = Literal["auto", "linear", "mixture", "forest", "mlp", "boosting", "tree"]

METHOD_NAMES = (
    "auto",
    "protocol",
    "robust",
    "gsmrl",
    "lspi",
    "greedy",
    "static",
    "random",
    "compiled",
    "gdfs",
    "dime",
    "sefa",
    "aaco",
)
POLICIES = get_args(PolicyName)[1:]
SURROGATES = get_args(SurrogateName)[1:]
