"""The names that `rafa.fit` takes as `method`."""

from rafa_jax._src.methods.aaco.method import Aaco
from rafa_jax._src.methods.auto.method import Auto
from rafa_jax._src.methods.auto.protocol import Protocol
from rafa_jax._src.methods.base import Method
from rafa_jax._src.methods.baselines import Greedy, Random, Static
from rafa_jax._src.methods.compiled import Compiled
from rafa_jax._src.methods.dime import Dime
from rafa_jax._src.methods.gdfs import Gdfs
from rafa_jax._src.methods.lspi.method import Lspi
from rafa_jax._src.methods.robust.method import Gsmrl, Robust
from rafa_jax._src.methods.sefa.method import Sefa

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "protocol": Protocol,
    "robust": Robust,
    "gsmrl": Gsmrl,
    "lspi": Lspi,
    "greedy": Greedy,
    "static": Static,
    "random": Random,
    "compiled": Compiled,
    "gdfs": Gdfs,
    "dime": Dime,
    "sefa": Sefa,
    "aaco": Aaco,
}
