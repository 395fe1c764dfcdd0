"""The entry point, which imports only the framework that its argument belongs to."""

import sys
from typing import Any, TypeVar, cast

from wideqnn._errors import InputError

Thing = TypeVar("Thing")


def accelerate(thing: Thing) -> Thing:
    """Make a fast stand-in for a model of PennyLane or Qiskit Machine Learning.

    The stand-in is an instance of the same class, with the same calls, results, options and
    current weights. It shares the argument's `Parameter` objects, so an optimiser that was made
    for those keeps working. The argument is left as it is.

    A QNode is traced once for each set of shapes and other arguments. What it reads from its
    closure, module or globals stays live. Where it cannot be traced, it runs on the device
    `wideqnn.qubit`, and its attribute `why_not_traced` gives the reason.

    Parameters
    ----------
    thing : object
        A `QNode` or `TorchLayer`; an `EstimatorQNN`, `SamplerQNN` or `FidelityQuantumKernel`; or a
        model that holds one of those three, such as a `VQC`, `VQR`, `TorchConnector` or `QSVC`.

    Returns
    -------
    object
        The stand-in.

    Examples
    --------
    >>> import pennylane as qml, wideqnn as wq
    >>> @wq.accelerate
    ... @qml.qnode(qml.device("default.qubit"))
    ... def circuit(angle):
    ...     qml.RX(angle, 0)
    ...     return qml.expval(qml.Z(0))
    >>> print(qml.grad(circuit)(qml.numpy.array(0.5)).round(4))
    -0.4794
    """
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in type(thing).__mro__}
    stand_in: Any = None
    if ("pennylane", "QNode") in classes:
        from wideqnn._accelerate.pennylane.qnode import accelerated_qnode

        stand_in = accelerated_qnode(thing)
    elif ("pennylane", "TorchLayer") in classes:
        from wideqnn._accelerate.pennylane.layer import accelerated_layer

        stand_in = accelerated_layer(thing)
    elif any(package == "qiskit_machine_learning" for package, _ in classes):
        from wideqnn._accelerate.qiskit.models import accelerated_model

        stand_in = accelerated_model(thing)
    if stand_in is None:
        raise InputError(
            "accelerate needs a QNode, a TorchLayer, or a network, fidelity kernel or model of "
            f"Qiskit Machine Learning, not {type(thing).__name__}.{_advice(thing)}"
        )
    return cast(Thing, stand_in)


def _advice(thing: object) -> str:
    if (torch := sys.modules.get("torch")) and isinstance(thing, torch.nn.Module):
        return " Replace the quantum layer inside it, as in model.layer = accelerate(model.layer)."
    if hasattr(thing, "__wrapped__"):
        return " Accelerate the QNode first, and wrap the result, as in jax.jit(accelerate(qnode))."
    return ""
