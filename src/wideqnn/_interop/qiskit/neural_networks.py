"""The EstimatorQNN and SamplerQNN of Qiskit Machine Learning."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._circuit.observables import TermSum
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.deferral import Deferral
from wideqnn._interop.outcomes import Outcome, as_integer, combined, constant

_MOST_PROBABILITIES = 2**12
_EXACT_PRIMITIVES = ("StatevectorEstimator", "StatevectorSampler", "QMLEstimator", "QMLSampler")


def unwrapped(source: Any) -> Any:
    """The network inside a TorchConnector, and anything else as it is."""
    connectors = sys.modules.get("qiskit_machine_learning.connectors")
    return (
        source.neural_network
        if connectors and type(source) is connectors.TorchConnector
        else source
    )


def held_weights(source: Any) -> Floats | None:
    """The present weights of a TorchConnector."""
    if unwrapped(source) is source:
        return None
    return np.array(source.weight.detach().cpu().double().numpy())


def kind_of_network(source: object) -> str | None:
    """Which of the two networks this is, if either. Another's subclass may compute anything."""
    networks = sys.modules.get("qiskit_machine_learning.neural_networks")
    kind = next(base for base in type(source).__mro__ if not base.__module__.startswith("wideqnn."))
    for name in ("EstimatorQNN", "SamplerQNN") if networks else ():
        if kind is getattr(networks, name):
            return name
    return None


def check_noiseless(primitive: Any) -> None:
    """Refuse an estimator or sampler that may add noise, which the circuit does not show."""
    kind = type(primitive)
    package = kind.__module__.partition(".")[0]
    if package in ("qiskit", "qiskit_machine_learning") and kind.__name__ in _EXACT_PRIMITIVES:
        return
    if package == "wideqnn" and primitive.noise is None:
        return
    if is_aer(primitive) and aer_noise_model(primitive) is None:
        return
    raise UnsupportedError(
        f"The network runs on a {kind.__name__}, which may add noise that the import cannot see. "
        "Build it on a StatevectorEstimator or StatevectorSampler, and give the imported network "
        "its noise with with_noise(model=backend)."
    )


def is_aer(primitive: object) -> bool:
    kind = type(primitive)
    is_primitive = kind.__module__.startswith("qiskit_aer.") and "V2" in kind.__name__
    return is_primitive and hasattr(primitive, "_backend")


def aer_noise_model(primitive: Any) -> Any:
    # Made from a backend, it shows that backend's noise nowhere but on its private simulator.
    simulator = primitive._backend  # noqa: SLF001
    options = primitive.options.backend_options | primitive.options.run_options
    model = options.get("noise_model") or simulator.options.noise_model
    return None if model is None or model.is_ideal() else model


def sampled_circuit(qnn: Any) -> Any:
    """The circuit as a SamplerQNN runs it."""
    return qnn.circuit if qnn.circuit.clbits else qnn.circuit.measure_all(inplace=False)


def sampled_outputs(
    qnn: Any, circuit: Any, value_of_bit: Callable[[Any], Outcome], program: Deferral
) -> list[TermSum]:
    """The probability of each value of a SamplerQNN's `interpret`, in C order."""
    if (count := math.prod(qnn.output_shape)) > _MOST_PROBABILITIES:
        raise UnsupportedError(
            f"The SamplerQNN has {count:,} outputs; at most {_MOST_PROBABILITIES:,} are supported. "
            "Give it an interpret function."
        )
    named = [register for register in circuit.cregs if register.name == "meas"]
    bits = [value_of_bit(bit) for register in named or circuit.cregs for bit in register]
    if circuit.layout is not None:
        places = circuit.layout.final_index_layout(filter_ancillas=True)
        bits = [bits[place] if place < len(bits) else constant(0) for place in places]

    def output_of(key: int) -> int:
        if key >= 2**qnn.num_virtual_qubits:
            return -1  # the SamplerQNN drops such a result
        index = np.atleast_1d(qnn.interpret(key))
        if (
            len(index) != len(qnn.output_shape)
            or not (np.abs(index + 0.5) < qnn.output_shape).all()
        ):
            raise InputError(f"interpret({key}) is outside output_shape, {qnn.output_shape}.")
        return int(np.ravel_multi_index(tuple(index), qnn.output_shape, mode="wrap"))

    outputs = combined(
        np.vectorize(lambda key: output_of(int(key)), otypes=[int]), as_integer(bits)
    )
    return [
        TermSum(program.terms_of(combined(np.equal, outputs, constant(output))))
        for output in range(count)
    ]
