"""The learned policy, with the group-then-feature head of eq. 6."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.distributions import Grouped
from rafa_jax._src.core.masks import MASKED, entropy, mask_logits
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.types import Array, Cells, Layout, Memory, Notes, Params, static
from rafa_jax._src.parts.convolutional import ConvNetwork
from rafa_jax._src.parts.mlp.network import CellEncoder, SetNetwork, Trunk, dense, initial_params
from rafa_jax._src.support.settings import Settings


@dataclasses.dataclass(frozen=True)
class SideInformation(Settings):
    """What the actor reads besides the values bought.

    Attributes:
      posterior: The surrogate's class probabilities.
      imputations: The mean and spread of every unseen column.
      gains: Eq. 4 for every feature, the expensive part.
      account: The budget left, what is legal, and each current price.
    """

    posterior: bool = False
    imputations: bool = False
    gains: bool = False
    account: bool = False

    def size(self, classes: int, columns: int, features: int) -> int:
        widths = (classes + 2, 2 * columns, features, 2 * features + 2)
        return 1 + sum(width for width, on in zip(widths, dataclasses.astuple(self), strict=True) if on)


class SharedSlots(SetNetwork):
    """Its first `groups * slots` outputs come from one layer of `slots` logits, which is told each group in turn."""

    groups: int = 1
    slots: int = 1

    def setup(self) -> None:
        width = self.widths[-1]
        self.encoder = CellEncoder(self.layout, self.widths[0], greys=self.greys)
        self.trunk = Trunk(self.widths[1:], self.dtype)
        self.output = dense(self.outputs - self.groups * self.slots, self.dtype, nn.initializers.normal(0.01))
        self.told = self.param("told", nn.initializers.normal(0.5), (self.groups, width))
        self.mixing = dense(width, self.dtype, nn.initializers.he_normal())
        self.slot_output = dense(self.slots, self.dtype, nn.initializers.normal(0.01))

    def decode(self, total: Array, context: Array) -> tuple[Array, Array]:
        others, hidden = super().decode(total, context)
        slots = self.slot_output(nn.relu(self.mixing(hidden)[..., None, :] + self.told))
        return jnp.concatenate([slots.reshape(*others.shape[:-1], -1), others], -1), hidden


class Actor(Policy):
    """The learned policy of eq. 6, `π(group) π(feature | group)`, which `ppo_update` trains.

    Its network's first layer is its memory. The outputs are the slots', groups', stop and class logits.

    Attributes:
      members: `(groups, slots)` feature indices, ascending within a group and padded with -1.
      adds_best: Whether a group's logit adds that of its best legal feature, which lets groups be ranked as their
        features are. Without it the two heads are independent, as in the paper.
      stops: Whether it has the stop action.
    """

    params: Params
    members: Array
    network: SetNetwork | ConvNetwork = static()
    side_information: SideInformation = static()
    adds_best: bool = static(True)
    stops: bool = static(False)

    learnt_money = True

    @classmethod
    def init(
        cls,
        key: Array,
        layout: Layout,
        members: np.ndarray,
        classes: int,
        *,
        widths: tuple[int, ...],
        side_information: SideInformation | None = None,
        adds_best: bool = True,
        stops: bool = False,
        dtype: str = "float32",
        greys: bool = False,
        shared_slots: bool = False,
        image: tuple[int, ...] | None = None,
    ) -> "Actor":
        """An untrained one for the groups `members`. Given the shape of an `image`, it is convolutional."""
        side_information = side_information or SideInformation()
        outputs = members.size + len(members) + 1 + classes
        network = (
            ConvNetwork(image, widths, outputs, dtype) if image else SetNetwork(layout, widths, outputs, dtype, greys)
        )
        if shared_slots and not image:
            network = SharedSlots(layout, widths, outputs, dtype, greys, *members.shape)
        context = jnp.zeros(side_information.size(classes, layout.columns, int((members >= 0).sum())))
        return cls(
            initial_params(network, key, Cells.empty(1), context),
            jnp.asarray(members),
            network,
            side_information,
            adds_best,
            stops,
        )

    def with_side_information(self, side_information: SideInformation) -> "Actor":
        """The same policy with new inputs at zero weight. It must have had none before."""
        if side_information == self.side_information:
            return self
        assert self.side_information == SideInformation()
        classes = self.network.outputs - self.members.size - len(self.members) - 1
        size = side_information.size(classes, self.network.layout.columns, int((self.members >= 0).sum()))
        params = jax.tree.map(lambda leaf: leaf, self.params)
        trunk = params["params"]["trunk"]
        trunk["context"] = jnp.pad(trunk["context"], ((0, size - 1), (0, 0)))
        return self.replace(params=params, side_information=side_information)

    def with_layers_of(self, params: Params) -> "Actor":
        """Takes the hidden layers of a network whose first is as wide as its own, cut to its own depth and widths."""
        own = self.params["params"]
        other = params["params"]
        layers = {name: other["trunk"][name] for name in own["trunk"]}
        trunk = jax.tree.map(lambda old, new: new[tuple(map(slice, old.shape))], own["trunk"], layers)
        return self.replace(params={"params": {**own, "encoder": other["encoder"], "trunk": trunk}})

    def sharpened(self, factor: float) -> "Actor":
        """After distillation: the same best slot, and samples that stay nearer to it.

        The groups' own logits go to 0, since distillation leaves them as noise, unless it sets them against stopping.
        """
        scale = np.full(self.network.outputs, factor, np.float32)
        scale[self.members.size : self.members.size + len(self.members)] *= self.stops
        params = jax.tree.map(lambda leaf: leaf, self.params)
        params["params"]["output"] = jax.tree.map(lambda leaf: scale * leaf, params["params"]["output"])
        return self.replace(params=params)

    @property
    def anytime(self) -> bool:
        return not self.side_information.account

    def start(self) -> Array:
        return jnp.zeros(self.network.memory)

    def update(self, memory: Memory, cells: Cells) -> Array:
        return memory + self.network.apply(self.params, cells, method="total")

    def notes(self, view: View) -> tuple[Array, Array]:
        """The network's context, and which slots are legal."""
        legal = view.observation.legal
        slots = legal[None] if len(self.members) == 1 else legal[self.members] & (self.members >= 0)
        return jnp.concatenate([jnp.ravel(part) for part in self._context(view)]), slots

    def choose(self, memory: Array, view: View) -> Grouped:
        context, legal = self.notes(view)
        outputs, _ = self.network.apply(self.params, memory, context, method="decode")
        return self._head(outputs, legal, self.stops and view.error_cost is not None)

    def replay(self, trail: Cells, counts: Array, notes: Notes) -> tuple[Grouped, Array, Array]:
        """For many states of one episode at once: the distributions, class logits and last hidden layers."""
        context, legal = notes
        totals = self.network.apply(self.params, trail, counts, method="prefix_totals")
        outputs, hidden = self.network.apply(self.params, totals, context, method="decode")
        heads = jax.vmap(lambda row, slots: self._head(row, slots, self.stops))(outputs, legal)
        return heads, outputs[:, self.members.size + len(self.members) + 1 :], hidden  # type: ignore[return-value]

    def _head(self, outputs: Array, legal: Array, may_stop: bool) -> Grouped:
        slots = self.members.size
        groups = len(self.members)
        feature_logits = outputs[:slots].reshape(self.members.shape)
        group_logits = outputs[slots : slots + groups]
        if self.adds_best and groups > 1:
            group_logits += mask_logits(feature_logits, legal).max(-1)
        stop_logit = outputs[slots + groups] if may_stop else jnp.float32(MASKED)
        return Grouped(group_logits, feature_logits, stop_logit, self.members, legal)

    def _context(self, view: View) -> list[Array]:
        observation = view.observation
        parts = [jnp.log1p(observation.count)]
        scale = jnp.maximum(view.prices.cost.mean(), 1.0)
        if self.side_information.posterior:
            stake = jnp.zeros(()) if view.error_cost is None else jnp.log(view.risk() / scale + 0.01) / 2
            parts += [jnp.exp(view.log_probs), entropy(view.log_probs), stake]
        if self.side_information.imputations:
            parts += [0.3 * part for part in view.imputations()]
        if self.side_information.gains:
            gains = view.gains()
            parts.append(gains / (gains.max() + 1e-6))
        if self.side_information.account:
            # Money beyond the price of everything changes nothing, so the actor does not see it.
            left = jnp.minimum(observation.budget, view.prices.cost.sum() + view.prices.fee.sum()) - observation.spent
            left_now = [jnp.log1p(left / scale), jnp.exp(-left / scale)]
            parts += [*left_now, 0.3 * observation.legal, 0.3 * jnp.log1p(observation.price / scale)]
        return parts
