"""What the estimators share whose inputs the one rule chooses, and whose default is a ring."""

from dataclasses import dataclass, field
from typing import ClassVar

from wideqnn._arrays import Floats
from wideqnn._errors import InputError
from wideqnn._estimators.base import Estimator
from wideqnn._models.network import Network
from wideqnn._recipe.candidates import Candidate, Choices, open_choices
from wideqnn._recipe.inputs import InputMap, circuit_inputs
from wideqnn._recipe.problem import LearningProblem
from wideqnn.circuits import brickwork


@dataclass(eq=False, repr=False, kw_only=True)
class BrickworkEstimator(Estimator):
    fitted_fields: ClassVar[tuple[str, ...]] = ("input_map_", "input_shift_")

    qubits: int = 256
    layers: int = 4
    select_features: bool = True

    input_map_: InputMap | None = field(init=False, default=None)
    input_shift_: float = field(init=False, default=0.0)

    def _default_network(self, inputs: int) -> Network:
        return Network(brickwork(self.qubits, self.layers, inputs))

    def _circuit_inputs(self, X: Floats) -> Floats:
        return circuit_inputs(X, self.input_map_, self.input_scale_, self.input_shift_)


def choices_of(estimator: BrickworkEstimator, problem: LearningProblem) -> Choices:
    """What the estimator's parameters leave to validation."""
    for name in ("qubits", "layers") if estimator.circuit is not None else ():
        if getattr(estimator, name) != getattr(type(estimator), name):
            raise InputError(
                f"{name} sizes the default circuit, so it has no effect beside circuit. Leave it "
                "out, and build the circuit at the size that you want."
            )
    return open_choices(
        problem,
        estimator.input_scale,
        select_features=estimator.select_features,
        rescale=estimator.rescale,
    )


def read_inputs_as(estimator: BrickworkEstimator, candidate: Candidate) -> None:
    estimator.input_map_ = candidate.input_map
    estimator.input_scale_ = candidate.scale
    estimator.input_shift_ = candidate.shift
