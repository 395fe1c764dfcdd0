"""Quantum kernels, and what is asked of a kernel."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._analysis.arguments import (
    read_circuit,
    read_one_theta,
    read_some_inputs,
    with_bloch_vectors,
)
from wideqnn._analysis.overlaps import Overlaps
from wideqnn._arrays import Array, Floats
from wideqnn._backends.threads import run_interruptibly
from wideqnn._checks import Seed, positive_number, random_generator, read_shots, real_array
from wideqnn._circuit.circuit import Circuit
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import fixed
from wideqnn._models.network import Network

KernelName = Literal["fidelity", "projected"]

_SINGULAR = 1e-12  # an eigenvalue, relative to the largest


def fidelity_kernel(
    circuit: Circuit | Network,
    X: ArrayLike,
    X2: ArrayLike | None = None,
    theta: ArrayLike | None = None,
    *,
    shots: int | None = None,
    seed: Seed = None,
) -> Floats:
    """Compute the kernel |⟨ψ(x′)|ψ(x)⟩|² of an embedding (Havlíček et al., 2019).

    Where states fit, each is simulated once. For a wide, shallow circuit, each pair is contracted
    along the circuit instead.

    Parameters
    ----------
    circuit : Circuit or Network
        The embedding, without noise. A network lends its budget and device.
    X : array_like of shape (n, d)
        The rows x.
    X2 : array_like of shape (n2, d), optional
        The rows x′. By default they are X.
    theta : array_like of shape (P,), optional
        The embedding's weights, if it has any.
    shots : int, optional
        Estimate each entry as the share of this many shots of U(x′)†U(x) that give all zeros.
        Without X2, each pair is measured once, so the result is symmetric.
    seed : int or numpy.random.Generator, optional
        For the shots.

    Returns
    -------
    ndarray of shape (n, n2)
        The kernel.

    Examples
    --------
    >>> import wideqnn as wq
    >>> circuit = wq.Circuit(1, inputs=1)
    >>> circuit.ry(circuit.inputs[0], 0)
    >>> wq.fidelity_kernel(circuit, [[0.0], [1.0]]).round(3)
    array([[1.  , 0.77],
           [0.77, 1.  ]])
    """
    function = read_circuit(circuit)
    rows, other = function.shapes.read_input_pair(X, X2)
    count = None if shots is None else read_shots(shots)
    kernel = Overlaps(function, "The fidelity kernel").kernel(
        read_one_theta(function, theta), rows, other
    )
    if count is None:
        return kernel
    rng = random_generator(seed)
    if other is not None:
        return rng.binomial(count, kernel) / count
    is_upper = ~np.tri(len(kernel), dtype=bool)
    kernel[is_upper] = kernel.T[is_upper] = rng.binomial(count, kernel[is_upper]) / count
    return kernel


def projected_kernel(
    circuit: Circuit | Network,
    X: ArrayLike,
    X2: ArrayLike | None = None,
    theta: ArrayLike | None = None,
    gamma: float | None = None,
    *,
    shots: int | None = None,
    seed: Seed = None,
) -> Floats:
    """Compute the kernel exp(−γ Σₖ ‖ρₖ(x) − ρₖ(x′)‖²) of the qubits' own states (Huang et al., 2021).

    The norm is Frobenius's, so the sum is half that of the squared differences of ⟨X⟩, ⟨Y⟩ and ⟨Z⟩.
    Only light cones are simulated, so the circuit may have any width, and noise.

    Parameters
    ----------
    circuit : Circuit or Network
        The embedding. A network lends its budget and device.
    X : array_like of shape (n, d)
        The rows x.
    X2 : array_like of shape (n2, d), optional
        The rows x′. By default they are X.
    theta : array_like of shape (P,), optional
        The embedding's weights, if it has any.
    gamma : float, optional
        γ. By default the exponent is −2 on average over pairs of the rows x′. So
        `projected_kernel(circuit, X_test, X_train)` fits `projected_kernel(circuit, X_train)`.
    shots : int, optional
        Estimate each of ⟨X⟩, ⟨Y⟩ and ⟨Z⟩ from this many shots. Each qubit's estimate has its true
        distribution, and those of different qubits are drawn independently.
    seed : int or numpy.random.Generator, optional
        For the shots.

    Returns
    -------
    ndarray of shape (n, n2)
        The kernel.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> circuit = wq.circuits.brickwork(200, 2, 3)
    >>> X = np.random.default_rng(0).normal(size=(5, 3))
    >>> wq.projected_kernel(circuit, X, theta=np.ones(400)).shape
    (5, 5)
    """
    function = with_bloch_vectors(read_circuit(circuit))
    rows, other = function.shapes.read_input_pair(X, X2)
    weights = read_one_theta(function, theta)
    size = 24.0 * len(rows) * len(rows if other is None else other)
    function.budget.check_memory(size, "The kernel")
    rng = random_generator(seed)

    def vectors_of(inputs: Floats) -> Floats:
        means = function.values(weights, inputs)[0]
        if shots is None:
            return means
        return 2 * (rng.binomial(read_shots(shots), np.clip((1 + means) / 2, 0, 1)) / shots) - 1

    left = vectors_of(rows)
    right = left if other is None else vectors_of(other)
    gamma = default_gamma(right) if gamma is None else positive_number(gamma, "gamma")
    return gaussian_of(left, right, gamma)


def default_gamma(vectors: Floats) -> float:
    """The γ for rows of Bloch vectors. Rounding errors do not count as a spread."""
    spread = float(vectors.var(axis=0).sum()) if len(vectors) else 0.0
    return 2 / spread if spread > 1e-24 else 1.0


def gaussian_of(left: Floats, right: Floats, gamma: float) -> Floats:
    """The projected kernel, from rows of Bloch vectors."""
    centre = right.sum(axis=0) / max(len(right), 1)  # Taking it off avoids cancellation.
    is_symmetric = left is right
    left = left - centre
    right = left if is_symmetric else right - centre
    halves = [np.square(vectors).sum(axis=1) / 2 for vectors in (left, right)]
    exponents = left @ right.T
    exponents -= halves[0][:, None] + halves[1]
    np.minimum(exponents, 0, out=exponents)
    if is_symmetric:
        np.fill_diagonal(exponents, 0)
    exponents *= gamma
    return np.exp(exponents, out=exponents)


def kernel_alignment(kernel: ArrayLike, target: ArrayLike, *, centered: bool = False) -> float:
    """Compute the cosine of the angle between a kernel and a target (Cristianini et al., 2001).

    Parameters
    ----------
    kernel : array_like of shape (n, n)
        The kernel on some rows.
    target : array_like of shape (n,) or (n, n)
        Another kernel, or labels. Numbers y stand for the kernel yyᵀ. Other labels, and the numbers
        0 and 1, are classes: their kernel is 1 within a class, and −1 / (classes − 1) between two.
    centered : bool
        Whether to centre both kernels first (Cortes et al., 2012), which suits unequal classes.

    Returns
    -------
    float
        The alignment, from −1 to 1.

    Examples
    --------
    >>> import wideqnn as wq
    >>> round(wq.analysis.kernel_alignment([[1, 0], [0, 1]], [1, -1]), 4)
    0.7071
    """
    return _alignment(_read_square(kernel, "kernel"), target, centered)[0]


def alignment_and_gradient(
    circuit: Circuit | Network,
    X: ArrayLike,
    y: ArrayLike,
    theta: ArrayLike,
    *,
    kernel: KernelName = "fidelity",
    gamma: float | None = None,
    centered: bool = False,
) -> tuple[float, Floats]:
    """Compute a quantum kernel's alignment with labels, and its gradient, to train the embedding.

    Parameters
    ----------
    circuit : Circuit or Network
        The embedding.
    X : array_like of shape (n, d)
        The rows.
    y : array_like of shape (n,) or (n, n)
        The labels or the target kernel, as in `kernel_alignment`.
    theta : array_like of shape (P,)
        The embedding's weights.
    kernel : {"fidelity", "projected"}
        The kernel.
    gamma : float, optional
        That of the projected kernel. The default depends on theta, and the gradient includes that.
    centered : bool
        As in `kernel_alignment`.

    Returns
    -------
    alignment : float
        The alignment. Training should raise it.
    gradient : ndarray of shape (P,)
        Its derivatives by the weights.
    """
    function = read_circuit(circuit)
    rows = read_some_inputs(function, X)
    weights = read_one_theta(function, theta)
    if read_kernel_name(kernel) == "fidelity":
        overlaps = Overlaps(function, "The fidelity kernel")
        matrix, pull_back = overlaps.kernel_and_pull_back(weights, rows)
        alignment, slopes = _alignment(matrix, y, centered)
        return alignment, pull_back(slopes())
    function.budget.check_memory(48.0 * len(rows) ** 2, "The kernel")
    function = with_bloch_vectors(function)
    vectors = function.values(weights, rows)[0]
    vectors = vectors - vectors.mean(axis=0)
    rate = default_gamma(vectors) if gamma is None else positive_number(gamma, "gamma")
    matrix = gaussian_of(vectors, vectors, rate)
    alignment, slopes = _alignment(matrix, y, centered)
    by_exponent = slopes() * matrix
    by_vectors = -2 * rate * (by_exponent.sum(axis=1)[:, None] * vectors - by_exponent @ vectors)
    if gamma is None:  # The default undoes any change of the vectors' overall size.
        by_vectors -= np.vdot(by_vectors, vectors) / (np.vdot(vectors, vectors) + 1e-300) * vectors
    return alignment, function.gradient(weights, rows, fixed(by_vectors[None]))[1][0]


def geometric_difference(
    classical: ArrayLike, quantum: ArrayLike, regularization: float = 0.0
) -> float:
    """Compute how much better one kernel could learn than another (Huang et al., 2021).

    It is g = √‖√K₂ √K₁ (K₁ + λ)⁻² √K₁ √K₂‖, after each kernel is scaled to the trace n. If g is far
    below √n, the first kernel learns about as well as the second, whatever the labels.

    Parameters
    ----------
    classical, quantum : array_like of shape (n, n)
        K₁ and K₂, on the same rows.
    regularization : float
        λ, the ridge with which the first kernel is fitted.

    Returns
    -------
    float
        g. Without a ridge it is infinite if K₁ is singular where K₂ is not.
    """
    ridge = positive_number(regularization, "regularization") if regularization else 0.0
    first = _read_kernel(classical, "The first kernel")
    second = _read_kernel(quantum, "The second kernel")
    if first.shape != second.shape:
        raise InputError(f"The kernels have the shapes {first.shape} and {second.shape}.")
    if not min(np.trace(first), np.trace(second)) > 0:
        raise InputError("Each kernel must have a positive trace.")
    return run_interruptibly(lambda: _geometric_difference(first, second, ridge))


def _geometric_difference(first: Floats, second: Floats, ridge: float) -> float:
    values, vectors = np.linalg.eigh(first * len(first) / np.trace(first))
    rotated = vectors.T @ second @ vectors * len(second) / np.trace(second)
    is_null = values <= _SINGULAR * values[-1]
    if not ridge and np.diag(rotated)[is_null].sum() > 1e3 * _SINGULAR * len(second):
        return float("inf")
    roots = np.sqrt(values[~is_null]) / (values[~is_null] + ridge)
    scaled = roots[:, None] * rotated[np.ix_(~is_null, ~is_null)] * roots
    return float(np.sqrt(max(np.linalg.eigvalsh(scaled)[-1], 0)))


def read_kernel_name(name: object) -> KernelName:
    if not isinstance(name, str) or name not in ("fidelity", "projected"):
        raise InputError(f'kernel must be "fidelity" or "projected", not {name!r:.80}.')
    return "fidelity" if name == "fidelity" else "projected"


def _read_square(kernel: ArrayLike, name: str) -> Floats:
    matrix = real_array(kernel, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise InputError(f"{name} must be a square matrix, not of shape {matrix.shape}.")
    return matrix


def _read_kernel(kernel: ArrayLike, name: str) -> Floats:
    matrix = _read_square(kernel, name)
    return (matrix + matrix.T) / 2


def _label_vectors(labels: Array, rows: int) -> Floats:
    """A vector for each row, whose inner products are the labels' kernel."""
    if labels.shape != (rows,):
        raise InputError(f"The target has shape {labels.shape}, but the kernel has {rows} rows.")
    if labels.dtype.kind in "iuf" and not np.isin(labels, (0, 1)).all():
        return real_array(labels, "The target")[:, None]
    classes = np.unique(labels.astype(str), return_inverse=True)[1]
    count = classes.max() + 1
    if count <= 2:
        return 2.0 * classes[:, None] - 1
    return (np.eye(count)[classes] - 1 / count) * np.sqrt(count / (count - 1))


def _alignment(
    kernel: Floats, target: ArrayLike, centered: bool
) -> tuple[float, Callable[[], Floats]]:
    """The alignment, and a function that gives its derivatives by a symmetric kernel's entries."""
    found, size = _with_norm(kernel, centered)
    labels = np.asarray(target)
    if labels.shape == kernel.shape:
        matrix, wanted_size = _with_norm(_read_kernel(labels, "The target"), centered)
        product = np.vdot(found, matrix)
    else:  # The labels' kernel is formed only for the derivatives.
        whole = _label_vectors(labels, len(kernel))
        vectors = whole - whole.mean(axis=0) if centered else whole
        wanted_size = float(np.linalg.norm(vectors.T @ vectors))
        _require_a_direction(wanted_size, float(np.linalg.norm(whole.T @ whole)))
        product = np.vdot(found @ vectors, vectors)
    alignment = float(product) / size / wanted_size

    def slopes() -> Floats:
        wanted = matrix if labels.ndim == 2 else vectors @ vectors.T
        return (wanted * (size / wanted_size) - alignment * found) / size**2

    return alignment, slopes


def _with_norm(matrix: Floats, centered: bool) -> tuple[Floats, float]:
    """The matrix, centred if asked, and its Frobenius norm."""
    size = whole_size = float(np.linalg.norm(matrix))
    if centered:
        matrix = matrix - matrix.mean(axis=0)
        matrix -= matrix.mean(axis=1, keepdims=True)
        size = float(np.linalg.norm(matrix))
    _require_a_direction(size, whole_size)
    return matrix, size


def _require_a_direction(size: float, size_before_centring: float) -> None:
    if not size > 1e-14 * size_before_centring:
        raise InputError("The kernel or the target is constant or zero, so they have no alignment.")
