"""The user's wishes about the optimiser and the loss, and training by them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number, whole_number
from wideqnn._errors import InputError
from wideqnn._models.head import Head
from wideqnn._models.model import Model, shapes_of
from wideqnn._recipe.problem import LearningProblem
from wideqnn._training.flow import GradientFlow
from wideqnn._training.gauss_newton import GaussNewton
from wideqnn._training.optimizers import Adam, GradientDescent, Optimizer, State
from wideqnn._training.record import Run
from wideqnn._training.train import train

OptimizerName = Literal["gauss-newton", "adam", "gd", "sgd"]
LossName = Literal["squared", "logistic", "softmax"]
LossLike = LossName | Callable[[Floats, Floats], Any]

MOST_STEPS = 1000  # Gauss-Newton steps need tens, and Adam hundreds.
_ADAM_RATE = 0.02  # radians a step, so that an angle can turn half round within 200 steps
_SGD_BATCH = 32  # the customary size


@dataclass(frozen=True)
class Method:
    """How to train. Whatever is None is chosen by validation."""

    optimizer: Optimizer | OptimizerName | None = None
    loss: LossLike | None = None
    learning_rate: float | None = None
    steps: int | None = None
    batch_size: int | None = None
    max_steps: int = MOST_STEPS

    def __post_init__(self) -> None:
        whole_number(self.max_steps, "max_steps", minimum=1)
        if self.learning_rate is not None:
            positive_number(self.learning_rate, "learning_rate")
        for name in ("steps", "batch_size"):
            if getattr(self, name) is not None:
                whole_number(getattr(self, name), name, minimum=1)
        losses, names = get_args(LossName), get_args(OptimizerName)
        if not (self.loss is None or callable(self.loss) or self.loss in losses):
            raise InputError(
                f"loss must be a function or one of {', '.join(losses)}, not {self.loss!r:.80}."
            )
        if not (isinstance(self.optimizer, Optimizer | None) or self.optimizer in names):
            raise InputError(
                f"optimizer must be one of {', '.join(names)}, or an object such as "
                f"wq.Adam(0.01, 500), not {self.optimizer!r:.80}."
            )
        if self._sets_steps and self.name in (None, "gauss-newton"):
            raise InputError(
                "A learning rate, steps and a batch size go with the optimiser adam, gd or sgd, "
                f"given by its name, and not with {self.optimizer}."
            )
        if self.has_length and self.max_steps != MOST_STEPS:
            raise InputError(
                "max_steps limits the steps that validation chooses, so it has no effect beside steps "
                "or an optimiser object. Leave it out."
            )

    @property
    def _sets_steps(self) -> bool:
        return (self.learning_rate, self.steps, self.batch_size) != (None, None, None)

    @property
    def name(self) -> OptimizerName | None:
        """The optimiser's name, or None if the user gave a whole one."""
        if self.optimizer is not None:
            return None if isinstance(self.optimizer, Optimizer) else self.optimizer
        if self._sets_steps:
            return "gd"
        return "adam" if callable(self.loss) else "gauss-newton"

    @property
    def is_default(self) -> bool:
        """Whether it is the gradient flow of the squared loss, to a time that is ours to choose."""
        return self.name == "gauss-newton" and self.loss in (None, "squared")

    @property
    def leaves_loss_open(self) -> bool:
        """Whether validation may choose the loss. A user's rate or steps were meant for one loss."""
        return self.name == "gauss-newton" and self.loss is None

    def with_cross_entropy(self, uses_it: bool) -> "Method":
        return replace(self, loss="logistic") if uses_it else self

    @property
    def has_length(self) -> bool:
        """Whether the user has said when training ends."""
        return self.name is None or self.steps is not None

    def stepper(self, problem: LearningProblem, steps: int) -> Optimizer:
        """The optimiser for any name but "gauss-newton", or the user's own."""
        if isinstance(self.optimizer, Optimizer):
            return self.optimizer
        steps = self.steps or steps
        if self.name == "adam":
            return Adam(self.learning_rate or _ADAM_RATE, steps, batch_size=self.batch_size)
        # Half of 1 / λmax leaves room for a kernel that grows, and for the noise of batches.
        rate = self.learning_rate or problem.stable_rate(problem.network.init(0, size=4)) / 2
        return GradientDescent(rate, steps, batch_size=self.rows_in_batch)

    @property
    def rows_in_batch(self) -> int | None:
        if isinstance(self.optimizer, Optimizer):
            return getattr(self.optimizer, "batch_size", None)
        return self.batch_size or (_SGD_BATCH if self.name == "sgd" else None)

    @property
    def takes_large_steps(self) -> bool:
        return self.name == "gauss-newton" or isinstance(self.optimizer, GaussNewton)

    @property
    def most_planned_steps(self) -> int:
        """The most steps that validation may plan for.

        The large steps to a given time vary between seeds, so training needs some to spare.
        """
        return math.ceil(self.max_steps / 3) if self.takes_large_steps else self.max_steps

    @property
    def given_steps(self) -> int | None:
        """How many steps the user has asked for, or `MOST_STEPS` for a gradient flow."""
        if self.name is not None or self.takes_large_steps:
            return self.steps
        return getattr(self.optimizer, "steps", MOST_STEPS)

    def parts(self, problem: LearningProblem) -> list["Part"]:
        """The copies that must be, or are best, trained together."""
        columns = problem.targets.shape[1]
        loss = self.loss or "squared"
        if loss == "softmax" and columns == 1:
            loss = "logistic"
        network = problem.network
        if problem.copies == 1:
            return [Part(network, slice(0, columns), loss)]
        # Gauss-Newton copies are best apart, as each then chooses its own steps.
        is_separable = loss in ("squared", "logistic")
        if is_separable and (self.takes_large_steps or isinstance(network, Head)):
            return [Part(network, slice(copy, copy + 1), loss) for copy in range(columns)]
        if isinstance(network, Head):
            raise InputError(
                f"This loss needs all the outputs at once. Pass outputs={columns} to Head."
            )
        return [Part(problem.model, slice(0, columns), loss)]


class Part(NamedTuple):
    """A model that learns some columns of the targets."""

    model: Model
    columns: slice
    loss: LossLike

    @property
    def gives_logits(self) -> bool:
        return self.loss in ("logistic", "softmax")

    def train(
        self,
        problem: LearningProblem,
        theta: Floats,
        optimizer: Optimizer,
        seed: int,
        callback: Callable[[State], bool] | None = None,
    ) -> Run:
        """`theta` is (copies, P), for all the problem's copies."""
        y = problem.targets[:, self.columns].reshape(
            shapes_of(self.model).of_values(len(problem.X))
        )
        return train(
            self.model,
            problem.X,
            (y + 1) / 2 if self.loss == "softmax" else y,
            theta[self.columns].ravel(),
            optimizer,
            loss=self.loss,
            sample_weight=problem.weights,
            seed=seed,
            callback=callback,
            progress=False,
        ).completed()


def final_time(optimizer: Optimizer) -> float:
    """η·t or η·steps at the end, or NaN for an optimiser that does not approach the gradient flow."""
    if isinstance(optimizer, GaussNewton | GradientFlow):
        return float(np.max(optimizer.time))
    if isinstance(optimizer, GradientDescent):
        is_plain = not (optimizer.momentum or optimizer.batch_size)
        if is_plain and not callable(optimizer.learning_rate):
            return optimizer.learning_rate * optimizer.steps
    return math.nan


def flow_time(optimizer: Optimizer, loss: LossLike | None) -> float | None:
    """The time at which the forecast covers this training, or None if it does not."""
    time = final_time(optimizer)
    return time if loss in (None, "squared") and not math.isnan(time) else None
