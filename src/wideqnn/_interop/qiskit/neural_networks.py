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
    """Which of the two networks this is, if either. A subclass may compute anything."""
    networks = sys.modules.get("qiskit_machine_learning.neural_networks")
    for name in ("EstimatorQNN", "SamplerQNN") if networks else ():
        if type(source) is getattr(networks, name):
            return name
    return None


def check_noiseless(primitive: Any) -> None:
    """Refuse an estimator or sampler that may add noise, which the circuit does not show."""
    kind = type(primitive)
    package = kind.__module__.partition(".")[0]
    if package in ("qiskit", "qiskit_machine_learning") and kind.__name__ in _EXACT_PRIMITIVES:
        return
    if package == "qiskit_aer" and "V2" in kind.__name__:
        # Made from a backend, it shows that backend's noise nowhere but on its private simulator.
        simulator = getattr(primitive, "_backend", None)
        options = primitive.options.backend_options | primitive.options.run_options
        if simulator and not simulator.options.noise_model and not options.get("noise_model"):
            return
    raise UnsupportedError(
        f"The network runs on a {kind.__name__}, which may add noise that the import cannot see. "
        "Build it on a StatevectorEstimator or StatevectorSampler, and give the imported network "
        "its noise with with_noise(model=backend)."
    )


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
