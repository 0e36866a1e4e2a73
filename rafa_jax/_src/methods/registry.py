"""The names that `rafa.fit` takes as `method`."""

from rafa_jax._src.methods.aaco import Aaco
from rafa_jax._src.methods.auto import Auto
from rafa_jax._src.methods.base import Method
from rafa_jax._src.methods.compiled import Compiled
from rafa_jax._src.methods.dime import Dime
from rafa_jax._src.methods.gdfs import Gdfs
from rafa_jax._src.methods.greedy import Greedy
from rafa_jax._src.methods.gsmrl import Gsmrl
from rafa_jax._src.methods.lspi import Lspi
from rafa_jax._src.methods.random import Random
from rafa_jax._src.methods.robust import Robust
from rafa_jax._src.methods.sefa import Sefa
from rafa_jax._src.methods.static import Static

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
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
