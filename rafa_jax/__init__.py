"""Active feature acquisition in JAX. The names below are the whole public surface."""

from rafa_jax._src.case import Case
from rafa_jax._src.errors import InputError
from rafa_jax._src.model import Model, Result, load
from rafa_jax._src.episode import rollout
from rafa_jax._src.tables.fit import fit
