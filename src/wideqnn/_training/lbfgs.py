"""SciPy's L-BFGS, one step at a time and for a whole ensemble."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import whole_number
from wideqnn._errors import InputError, TooCostlyError
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Diverged, Optimizer, State


@dataclass(frozen=True)
class LBFGS(Optimizer):
    """SciPy's limited-memory BFGS, which finds a local minimum of any smooth loss in few steps.

    It needs no learning rate, and the loss never rises. Each member of an ensemble has a search of
    its own. The run ends early once no member's loss can be lowered. Its `times` are the steps. On
    resuming from a checkpoint, it has forgotten the curvature that it had learned.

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
        guard: bool,
        done: Sequence[State],
        memory: dict[str, Any],
    ) -> Iterator[State]:
        if not objective.is_fixed:
            raise InputError("LBFGS needs exact gradients on fixed rows. Use wq.Adam or wq.SPSA.")
        state = done[-1] if done else State(0, 0.0, theta, objective.value(theta))
        if not np.isfinite(state.loss).all():
            raise Diverged("The loss is not finite.", 0.0)
        if not done:
            yield state
        if not theta.size or state.step >= self.steps:
            return
        size = 8.0 * (2 * self.history + 5) * theta.size + 100.0 * len(theta) * self.history**2
        objective.function.budget.check_memory(size, "LBFGS's history of steps", "Lower history")
        searches: list[_Search] = []
        try:
            for member in state.theta:
                searches.append(_Search(member, self.history))
            for step in range(state.step + 1, self.steps + 1):
                if not _advance(searches, objective):
                    return
                theta = np.array([search.theta for search in searches])
                losses = [search.loss for search in searches]
                loss = np.where(np.isnan(losses), state.loss, losses)  # Some may never move.
                yield State(step, float(step), theta, loss)
        finally:
            for search in searches:
                search.close()


def _advance(searches: list["_Search"], objective: Objective) -> bool:
    """Take one step of each search, with their gradients in one call. The result says if any moved."""
    waiting = {
        index: search.resume(None) for index, search in enumerate(searches) if search.is_open
    }
    has_moved = False
    while True:
        has_moved |= any(event.kind == "step" for event in waiting.values())
        waiting = {index: event for index, event in waiting.items() if event.kind == "gradient"}
        if not waiting:
            return has_moved
        theta = np.array([search.theta for search in searches])
        theta[list(waiting)] = [event.theta for event in waiting.values()]
        loss, gradient = objective.gradient(theta, objective.rows)
        waiting = {
            index: searches[index].resume((loss[index], gradient[index])) for index in waiting
        }


class _Event(NamedTuple):
    kind: Literal["gradient", "step", "end"]
    theta: Any = None


class _Closed(Exception):
    """It unwinds SciPy's loop."""


class _Search:
    """SciPy's loop calls the loss, while `train` must call the loop. So the loop has a thread of
    its own, which runs only while `resume` waits for it."""

    def __init__(self, theta: Floats, history: int) -> None:
        self.theta = theta
        self.loss = np.nan
        self.is_open = True
        self._events: SimpleQueue[_Event | BaseException] = SimpleQueue()
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(target=self._search, args=(history,), daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            raise TooCostlyError(
                "LBFGS needs a thread for each member, and no more can start. Use a smaller ensemble."
            ) from None

    def resume(self, answer: tuple[float, Floats] | None) -> _Event:
        """Run until the search needs a gradient, has taken a step, or has ended."""
        self._answers.put(answer)
        event = self._events.get()
        if isinstance(event, BaseException):
            raise event
        self.is_open = event.kind != "end"
        return event

    def close(self) -> None:
        self._answers.put(_Closed)
        self._thread.join()

    def _answer(self) -> Any:
        if (answer := self._answers.get()) is _Closed:
            raise _Closed
        return answer

    def _loss_and_gradient(self, theta: Floats) -> Any:
        self._events.put(_Event("gradient", theta.copy()))
        return self._answer()

    def _stepped(self, intermediate_result: Any) -> None:
        self.theta = intermediate_result.x.copy()
        self.loss = intermediate_result.fun
        self._events.put(_Event("step"))
        self._answer()

    def _search(self, history: int) -> None:
        from scipy.optimize import minimize

        # SciPy's tolerances are absolute, and would end at once on a loss that is small throughout.
        options = {"maxcor": history, "ftol": 0, "gtol": 0, "maxiter": 1 << 30, "maxfun": 1 << 30}
        with suppress(_Closed):
            self._answer()
            try:
                minimize(
                    self._loss_and_gradient,
                    self.theta,
                    jac=True,
                    method="L-BFGS-B",
                    callback=self._stepped,
                    options=options,
                )
            except Exception as error:
                self._events.put(error)
            else:
                self._events.put(_Event("end"))
