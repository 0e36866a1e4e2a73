"""Everything that is chosen by the kind of device, in one place."""

import dataclasses

import jax


@dataclasses.dataclass(frozen=True)
class Tuning:
    """How to keep a device busy.

    Attributes:
      training_precision: Of a network's own products while it trains. Episodes and densities always get the highest.
      chunk_growth: A chunk of rows that suits a CPU's cache may be this many times as large.
      chunks_in_flight: How many chunks are started before the host waits for a result.
      updates_a_call: How many training updates one call makes.
      is_host: Whether programs run on the host's own cores. A scanned one keeps only about one of them busy.
    """

    training_precision: str
    chunk_growth: int
    chunks_in_flight: int
    updates_a_call: int
    is_host: bool


# On a CPU, a convolution's gradient is many times slower inside a scan.
CPU = Tuning("highest", chunk_growth=1, chunks_in_flight=1, updates_a_call=1, is_host=True)
ACCELERATOR = Tuning("high", chunk_growth=16, chunks_in_flight=8, updates_a_call=10, is_host=False)


def tuning() -> Tuning:
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR
