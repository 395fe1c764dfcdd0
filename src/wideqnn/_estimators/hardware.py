"""A fitted estimator's predictions, with its circuit run by a Qiskit estimator."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.export.qiskit import export_qiskit
from wideqnn._circuit.observables import Term
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._extras import require
from wideqnn._interop.pauli_sums import expanded
from wideqnn._models.head import HeadFunction
from wideqnn._models.model import Model, function_of
from wideqnn._models.network_function import NetworkFunction

if TYPE_CHECKING:
    from qiskit.primitives import BaseEstimatorV2
    from qiskit.transpiler import PassManager

    from wideqnn._estimators.qnn import QNNClassifier, QNNRegressor


def predict(
    fitted: "QNNClassifier | QNNRegressor",
    X: ArrayLike,
    estimator: "BaseEstimatorV2",
    pass_manager: "PassManager | None" = None,
) -> Array:
    """Predict as `fitted.predict(X)` does, with the circuit run by any Qiskit estimator.

    The coding of the columns, the input scale, the norm, the offset, any `Head` and the rule of
    decision are all the fitted ones. Rows are sent 2,048 to a job, at the estimator's default
    precision.

    Parameters
    ----------
    fitted : QNNClassifier or QNNRegressor
        A fitted estimator, whose circuit has no noise of its own.
    X : array_like or DataFrame of shape (n, n_features_in_)
        The raw rows. A DataFrame's columns are matched by name.
    estimator : qiskit.primitives.BaseEstimatorV2
        It finds the expectation values, on a simulator or on hardware.
    pass_manager : qiskit.transpiler.PassManager, optional
        It transpiles the circuit, and the observables follow its layout. By default Qiskit's preset
        one is used if the estimator runs on a device.

    Returns
    -------
    ndarray of shape (n,) or (n, targets)
        The labels or quantities.

    Examples
    --------
    >>> from qiskit.primitives import StatevectorEstimator
    >>> from wideqnn.estimators import QNNClassifier
    >>> from wideqnn.qiskit import predict
    >>> X = [[-2.0], [-1.5], [-1.0], [1.0], [1.5], [2.0]]
    >>> fitted = QNNClassifier(qubits=4, input_scale=0.5).fit(X, list("aaabbb"))
    >>> predict(fitted, [[-1.2], [1.2]], StatevectorEstimator()).tolist()
    ['a', 'b']
    """
    # These are slow to import, and the rest of `wideqnn.qiskit` does without them.
    from sklearn.utils.validation import check_is_fitted

    from wideqnn._estimators.qnn import QNNClassifier, QNNRegressor

    if not isinstance(fitted, QNNClassifier | QNNRegressor):
        raise InputError(f"predict needs a QNNClassifier or a QNNRegressor, not {fitted!r:.80}.")
    check_is_fitted(fitted)
    if not isinstance(estimator, require("qiskit.primitives").BaseEstimatorV2):
        raise InputError(f"estimator must be a Qiskit BaseEstimatorV2, not {estimator!r:.80}.")
    if pass_manager is None:
        pass_manager = _preset_pass_manager(estimator)
    stand_in: Any = copy.copy(fitted)
    stand_in.model_ = Model(_run_by(function_of(fitted.model_), estimator, pass_manager))
    return np.asarray(stand_in.predict(X))


def _preset_pass_manager(estimator: Any) -> Any:
    """The one for the estimator's device, or None for a simulator that takes any circuit."""
    # IBM's runtime has a method for the backend, Qiskit a property, and Aer a private attribute.
    backend = getattr(estimator, "backend", None) or getattr(estimator, "_backend", None)
    backend = backend() if callable(backend) else backend
    if backend is None or (backend.coupling_map is None and not hasattr(estimator, "backend")):
        return None
    return require("qiskit").generate_preset_pass_manager(backend=backend, seed_transpiler=0)


def _run_by(function: Any, estimator: Any, pass_manager: Any) -> Any:
    if isinstance(function, HeadFunction):
        return HeadFunction(_run_by(function.body, estimator, pass_manager), function.shapes)
    if not isinstance(function, NetworkFunction):
        raise UnsupportedError(f"predict runs one circuit, but this model is a {function.kind}.")
    definitions = function.circuit.definitions
    if any(definitions[gate].is_channel for gate in set(function.circuit.gates.tolist())):
        raise UnsupportedError(
            "The fitted circuit holds channels, which a device cannot run. To use weights that were "
            "trained under noise, set the estimator's model_ to the same network without it."
        )
    return _EstimatedFunction(function, estimator, pass_manager)


class _EstimatedFunction(NetworkFunction):
    """A network whose values come from a Qiskit estimator."""

    def __init__(self, network: NetworkFunction, estimator: Any, pass_manager: Any) -> None:
        super().__init__(network.computation, network.norm, is_centered=network.is_centered)
        self._estimator = estimator
        self._pass_manager = pass_manager
        terms: dict[int, list[Term]] = {}
        for output, term in zip(self.observables.outputs, self.observables.terms(), strict=True):
            terms.setdefault(output, []).append(term)
        # Qiskit refuses an observable with no terms, so outputs that are constant are left out.
        self._operators = {output: self._operator(part) for output, part in terms.items()}

    def values(self, theta: Floats, X: Floats) -> Floats:
        pubs = [pub for weights in theta for pub in self._pubs(weights, X)]
        means = np.concatenate([result.data.evs for result in self._estimator.run(pubs).result()])
        sums = np.zeros((len(theta), len(X), self.num_outputs))
        sums[..., list(self._operators)] = means.reshape(len(theta), len(X), -1)
        return sums / self.norm + self.added_constant(X)

    def _operator(self, terms: list[Term]) -> Any:
        paulis = [(term.letters, term.qubits, term.coefficient) for term in expanded(terms, "01")]
        kind = require("qiskit.quantum_info").SparsePauliOp
        return kind.from_sparse_list(paulis, self.circuit.num_qubits)

    def _pubs(self, weights: Floats, X: Floats) -> list[Any]:
        try:
            circuit = export_qiskit(self.circuit, weights, None)
        except UnsupportedError:
            # Amplitudes and some formulas cannot be Qiskit's parameters, so each row gets a circuit.
            no_inputs = np.empty((1, 0))
            return [self._pub(export_qiskit(self.circuit, weights, x), no_inputs) for x in X]
        return [self._pub(circuit, X)]

    def _pub(self, circuit: Any, X: Floats) -> tuple[Any, list[Any], Floats]:
        """Its results have the shape (rows, outputs)."""
        operators = list(self._operators.values())
        if self._pass_manager is not None:
            column_of = {parameter: column for column, parameter in enumerate(circuit.parameters)}
            circuit = self._pass_manager.run(circuit)
            operators = [operator.apply_layout(circuit.layout) for operator in operators]
            # Transpiling may drop a parameter that has no effect.
            X = X[:, [column_of[parameter] for parameter in circuit.parameters]]
        return circuit, operators, X[:, None]
