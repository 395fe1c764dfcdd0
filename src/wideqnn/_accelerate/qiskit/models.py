"""A stand-in is a shallow copy, in which each attribute that leads to a primitive is replaced."""

import copy
from types import MethodType
from typing import Any

from qiskit.primitives import BaseEstimatorV2, BaseSamplerV2
from qiskit_machine_learning.algorithms import (
    QSVC,
    QSVR,
    PegasosQSVC,
    TrainableModel,
)
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.gradients import BaseEstimatorGradient, BaseSamplerGradient
from qiskit_machine_learning.kernels import FidelityQuantumKernel, TrainableFidelityQuantumKernel
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from sklearn.base import BaseEstimator

from wideqnn._accelerate.qiskit.kernels import AcceleratedKernel, AcceleratedTrainableKernel
from wideqnn._accelerate.qiskit.networks import AcceleratedEstimatorQNN, AcceleratedSamplerQNN
from wideqnn._accelerate.qiskit.primitives import check_aer_noise, own_gradient, own_primitive

_CORES = (EstimatorQNN, SamplerQNN, FidelityQuantumKernel)
_MODELS = (TrainableModel, TorchConnector, QSVC, QSVR, PegasosQSVC)
_HOLDERS = (*_CORES, *_MODELS, BaseEstimatorGradient, BaseSamplerGradient, ComputeUncompute)
# A subclass may compute anything, so it keeps its own code, and only its primitives are replaced.
_FASTER_CLASSES = {
    EstimatorQNN: AcceleratedEstimatorQNN,
    SamplerQNN: AcceleratedSamplerQNN,
    FidelityQuantumKernel: AcceleratedKernel,
    TrainableFidelityQuantumKernel: AcceleratedTrainableKernel,
}


def accelerated_model(thing: Any) -> Any:
    """The stand-in, or None if this neither is nor holds a network or a fidelity kernel."""
    held = vars(thing).values() if isinstance(thing, _MODELS) else [thing]
    if not any(isinstance(value, _CORES) for value in held):
        return None
    return _stand_in(thing, {})


def _stand_in(value: Any, made: dict[int, Any]) -> Any:
    """`made` has the stand-ins so far by id, so that what two objects shared stays shared."""
    if id(value) in made:
        return made[id(value)]
    if isinstance(value, BaseEstimatorV2 | BaseSamplerV2):
        made[id(value)] = own_primitive(value)
        return made[id(value)]
    if isinstance(value, _HOLDERS):
        check_aer_noise(value)
        result = made[id(value)] = object.__new__(_FASTER_CLASSES.get(type(value), type(value)))
        vars(result).update({name: _stand_in(item, made) for name, item in vars(value).items()})
        made[id(value)] = own_gradient(result)
        return made[id(value)]
    if isinstance(value, MethodType) and isinstance(value.__self__, _HOLDERS):
        return getattr(_stand_in(value.__self__, made), value.__name__)
    # Fitting changes these in place, and must leave the original as it is.
    return copy.copy(value) if isinstance(value, dict | list | set | BaseEstimator) else value
