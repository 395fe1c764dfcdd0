"""L-BFGS, one step at a time and for a whole ensemble."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from wideqnn._arrays import Bools, Floats
from wideqnn._checks import whole_number
from wideqnn._errors import InputError
from wideqnn._training.line_search import LinePoint, search_line
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Optimizer, State, Unfinished, require_finite_gradient

_CLEAR_OF_ROUNDING = 1e3  # a factor over the rounding error of the loss, or of a minimum's position
_STEEPENING = 30  # That far past a smooth minimum, the slope has grown by more than this factor.


@dataclass(frozen=True)
class LBFGS(Optimizer):
    """Limited-memory BFGS, which finds a local minimum of any smooth loss in few steps.

    It takes the steps of SciPy's L-BFGS-B, and shortens one that leaves the domain of the loss. It
    needs no learning rate, and the loss never rises. Each member of an ensemble has a search of its
    own. The run ends early once no member's loss can be lowered, as "unfinished" if one is stuck at
    a kink or at the edge of the domain. Its `times` are the steps.

    Parameters
    ----------
    steps : int
        The most steps. Each has a line search, which mostly takes one gradient.
    history : int
        The number of past steps from which the curvature is estimated.

    Examples
    --------
    >>> import wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(4, 2, 0))
    >>> float(wq.train(net, None, None, net.init(seed=0), wq.LBFGS(100)).loss[-1].round(6))
    -4.0
    """

    steps: int
    _: KW_ONLY
    history: int = 10

    def __post_init__(self) -> None:
        whole_number(self.steps, "steps")
        whole_number(self.history, "history", minimum=1)

    @property
    def _last_step(self) -> None:
        return None

    def _states(
        self,
        objective: Objective,
        theta: Floats,
        done: Sequence[State],
        memory: dict[str, Any],
    ) -> Iterator[State]:
        if not objective.is_fixed:
            raise InputError("LBFGS needs exact gradients on fixed rows. Use wq.Adam or wq.SPSA.")
        size = 8.0 * (2 * self.history + 8) * theta.size
        objective.function.budget.check_memory(size, "LBFGS's history of steps", "Lower history")
        state = done[-1] if done else State(0, 0.0, theta, objective.exact_loss(theta))
        if not done:
            yield state
        step, _, theta, loss = state
        gradient = objective.gradient(theta, objective.rows)[1]
        require_finite_gradient(gradient, step)
        past = _PastSteps(memory, self.history, len(theta))
        is_active = memory.get("active", np.ones(len(theta), bool))
        while step < self.steps and is_active.any():
            direction = past.direction(gradient, step)
            found = _search(objective, theta, loss, gradient, direction, is_active)
            # Where that fails, the estimate of the curvature may be at fault.
            if (retries := is_active & ~(found[1] < loss) & past.is_used).any():
                past.forget(retries)
                found = _search(objective, *found, past.direction(gradient, step), retries)
            is_active = found[1] < loss
            if is_active.any():
                past.add(found[0] - theta, found[2] - gradient, step)
                memory["active"] = is_active
                theta, loss, gradient = found
                step += 1
                yield State(step, float(step), theta, loss)
        if not is_active.all() and (~is_active & _is_stuck(objective, theta, loss, gradient)).any():
            raise Unfinished(
                "No step lowers the loss, although its gradient is not zero. The loss has a kink "
                "here, or this is the edge of its domain. Use wq.Adam."
            )


def _dot(left: Floats, right: Floats) -> Floats:
    return np.vecdot(left, right)[:, None]


def _normalized(vectors: Floats) -> Floats:
    """Each row at length 1, or 0. It is scaled first, as its square may overflow."""
    largest = np.abs(vectors).max(axis=1, keepdims=True, initial=1e-300)
    scaled = vectors / largest
    return scaled / np.maximum(np.sqrt(_dot(scaled, scaled)), 1e-300)


class _PastSteps:
    """The last moves and changes of the gradient. They live in `memory`, for checkpoints."""

    def __init__(self, memory: dict[str, Any], size: int, members: int) -> None:
        self._memory = memory
        self._size = size
        # 1 / (move·change) for each member and slot, or zero for a slot that is not used.
        memory.setdefault("inverse products", np.zeros((members, size)))
        # The first guess at the inverse Hessian is this multiple of the identity.
        memory.setdefault("scale", np.zeros((members, 1)))

    @property
    def is_used(self) -> Bools:
        return self._memory["inverse products"].any(axis=1)

    def forget(self, members: Bools) -> None:
        inverses = self._memory["inverse products"]
        self._memory["inverse products"] = np.where(members[:, None], 0.0, inverses)

    def add(self, move: Floats, change: Floats, step: int) -> None:
        """A member uses the pair only if it shows a positive, finite curvature."""
        memory = self._memory
        slot = step % self._size
        inverse = 1 / _dot(move, change)
        scale = _dot(move, change) / _dot(change, change)
        is_sound = (scale > 0) & np.isfinite(scale * inverse)
        memory[f"move {slot}"] = move
        memory[f"change {slot}"] = change
        memory["scale"] = np.where(is_sound, scale, memory["scale"])
        memory["inverse products"] = memory["inverse products"].copy()
        memory["inverse products"][:, [slot]] = np.where(is_sound, inverse, 0.0)

    def direction(self, gradient: Floats, step: int) -> Floats:
        """The quasi-Newton step (Nocedal and Wright, Algorithm 7.4), or else a unit step downhill."""
        memory = self._memory
        slots = [earlier % self._size for earlier in range(max(step - self._size, 0), step)]
        pairs = [
            (
                memory[f"move {slot}"],
                memory[f"change {slot}"],
                memory["inverse products"][:, [slot]],
            )
            for slot in slots
            if f"move {slot}" in memory  # A checkpoint of version 2 has none.
        ]
        direction = -gradient
        shares = []
        for move, change, inverse in reversed(pairs):
            shares.append(inverse * _dot(move, direction))
            direction -= shares[-1] * change
        direction *= memory["scale"]
        for move, change, inverse in pairs:
            direction += (shares.pop() - inverse * _dot(change, direction)) * move
        return np.where(self.is_used[:, None], direction, _normalized(-gradient))


def _search(
    objective: Objective,
    theta: Floats,
    loss: Floats,
    gradient: Floats,
    direction: Floats,
    members: Bools,
) -> tuple[Floats, Floats, Floats]:
    """The best weights that these members find along their directions, with loss and gradient."""
    slopes = np.vecdot(gradient, direction)
    searches = {
        member: search_line(LinePoint(0.0, loss[member], slopes[member]), 1.0)
        for member in np.flatnonzero(members & (slopes < 0) & np.isfinite(slopes))
    }
    lengths = {member: next(search) for member, search in searches.items()}
    best_theta, best_loss, best_gradient = theta.copy(), loss.copy(), gradient.copy()
    while lengths:
        group = np.array(list(lengths))
        part = objective if len(group) == len(theta) else objective.for_members(group)
        trial = theta[group] + np.array(list(lengths.values()))[:, None] * direction[group]
        trial_loss, trial_gradient = part.gradient(trial, part.rows)
        slopes = np.vecdot(trial_gradient, direction[group])
        trial_loss = np.where(np.isfinite(trial_loss + slopes), trial_loss, np.nan)
        for index, member in enumerate(group):
            if trial_loss[index] < best_loss[member]:
                best_theta[member] = trial[index]
                best_loss[member] = trial_loss[index]
                best_gradient[member] = trial_gradient[index]
            try:
                point = LinePoint(lengths[member], trial_loss[index], slopes[index])
                lengths[member] = searches[member].send(point)
            except StopIteration:
                del lengths[member]
    return best_theta, best_loss, best_gradient


def _is_stuck(objective: Objective, theta: Floats, loss: Floats, gradient: Floats) -> Bools:
    """For members whose loss no step lowers: whether that is for another reason than a minimum.

    Rounding hides a smooth minimum within about the root of epsilon. Well beyond that distance
    downhill, the slope is far steeper, or else the fall that it promised is lost in rounding too.
    """
    distance = _CLEAR_OF_ROUNDING * math.sqrt(objective.epsilon)
    downhill = _normalized(-gradient)
    slope = -np.vecdot(gradient, downhill)
    beyond = objective.gradient(theta + distance * downhill, objective.rows)[1]
    is_steeper = np.abs(beyond).max(axis=1, initial=0) > _STEEPENING * np.abs(gradient).max(
        axis=1, initial=0
    )
    rounding = objective.epsilon * np.abs(loss) + np.finfo(float).tiny
    return ~is_steeper & (distance * slope > _CLEAR_OF_ROUNDING * rounding)
