"""The paragraphs that the estimators' docstrings share, and the decorator that completes them."""

import inspect
from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)

_PARAGRAPHS = {
    "circuit": """\
circuit : Circuit, Network or callable, optional
    The circuit, or a function of the number of inputs that returns one. By default it is
    `wq.circuits.brickwork`. With one output, it is trained once for each class or quantity, but
    once for two classes. Columns that bear its input names are matched to them. The QNN
    estimators also take a `Head`.
input_scale : float, optional
    The factor on the standardised features. By default it is validated on the training rows.""",
    "brickwork": """\
qubits : int
    The width of the default circuit. It is refused beside `circuit`.
layers : int
    The depth of the default circuit, likewise.
select_features : bool
    Whether validation may give the circuit only the few features that matter, or decorrelated ones,
    where that is much better. It never does with a given `input_scale`, or without `rescale`.""",
    "time": """\
time : float, optional
    The training time η·t, which may be `math.inf`. By default it is cross-validated.""",
    "training": """\
optimizer : {"gauss-newton", "adam", "gd", "sgd"} or an optimiser, optional
    By default it is `wq.GaussNewton`, which follows gradient descent in a few large steps. With a
    name, the length of training is validated. An object such as `wq.Adam(0.01, 500)` is used as it is.
loss : {"squared", "logistic", "softmax"} or callable, optional
    By default it is the squared loss, but validation may choose the logistic one for classes and the
    default optimiser. The last two names are for classes. A function is as in `wq.train`; it gets
    targets that are ±1 or standardised, and is trained by Adam.
learning_rate : float, optional
    The rate of a named optimiser, for a loss that is summed over rows. By default it is 0.02 for
    Adam, and a quarter of the stable limit for gradient descent.
steps : int, optional
    The number of steps of a named optimiser, in place of a validated one.
batch_size : int, optional
    The rows in each step; by default all, or 32 for "sgd". Without an `optimizer`, any of these
    three means gradient descent.
max_steps : int
    The most steps that validation may choose. A `wq.UnfinishedWarning` says if they run out. It is
    refused beside `steps` or an optimiser object.""",
    "expert": """\
circuit : Circuit, Network or callable, optional
    The expert, or a function of the number of inputs that returns one. By default it reads the
    features as amplitudes, so that the mixture factors.
input_scale : float, optional
    The factor on the standardised features. By default it is 0.5, or 0.7 / √features for the
    default expert.""",
    "mixture": """\
experts : int
    The number of experts.
optimizer : an optimiser, optional
    By default it is Adam, stopped where held-out rows fare best.""",
    "embedding": """\
circuit : Circuit, Network or callable, optional
    The embedding, or a function of the number of inputs that returns one. By default it is an IQP
    circuit, with one qubit for each input. For the fidelity kernel, inputs beyond the tenth drive
    rotations on several of ten qubits.
input_scale : float, optional
    The factor on the standardised features, which sets the kernel's bandwidth. By default it is
    cross-validated.""",
    "kernel": """\
kernel : {"fidelity", "projected"}
    `wq.fidelity_kernel` or `wq.projected_kernel`.
theta : array_like of shape (P,), optional
    The embedding's weights, if it has any. By default they are drawn.
C : float, optional
    The inverse of the regularisation's strength. By default it is cross-validated, whatever the
    scale of the sample weights.
gamma : float, optional
    That of the projected kernel, and refused with the other. By default it follows from the training
    rows.""",
    "kernel_attributes": """\
model_ : Network
    The embedding.
theta_ : ndarray of shape (1, P)
    Its weights.
input_scale_, C_, gamma_ : float
    The settings that were used.
support_vectors_ : ndarray of shape (m, inputs)
    The training rows that predictions need, as the circuit reads them.
dual_coef_ : ndarray of shape (m, columns)
    The factor on the kernel with each of them.
intercept_ : ndarray of shape (columns,)
    What is added to the outputs.""",
    "class_weight": """\
class_weight : dict or "balanced", optional
    A factor on the loss of each class, by label. "balanced" makes all classes weigh alike. The
    probabilities are then those of the weighted classes.""",
    "shared": """\
rescale : bool
    Whether to standardise each feature, and saturate it at its training range. Switch it off for
    data that are already angles; the input scale is then 1 unless given.
keep : collection of str
    Columns of a DataFrame to use even if they look like identifiers.
random_state : int, RandomState or None
    Draws the initial weights and the batches. What validation chooses does not depend on it.
device : {"cpu", "cuda"}
    Where to compute.""",
    "forecast_attributes": """\
forecast_ : Forecast
    The forecast, on the inputs as the circuit reads them.
time_ : float
    The training time.
input_scale_ : float
    The factor on the standardised features.
input_map_ : InputMap or None
    How the features were selected or decorrelated, if they were.
input_shift_ : float
    What is added to the scaled features. It is 0 unless the circuit cannot tell x from −x.""",
    "trained_attributes": """\
model_ : Model
    The model that was trained.
theta_ : ndarray of shape (copies, P)
    The trained weights of each copy.
optimizer_ : optimiser
    The optimiser that was used.
loss_curve_ : ndarray
    The training loss at the start and after each step.
input_scale_ : float
    The factor on the standardised features.""",
    "recipe_attributes": """\
input_map_ : InputMap or None
    How the features were selected or decorrelated, if they were.
input_shift_ : float
    What is added to the scaled features. It is 0 unless the circuit cannot tell x from −x.
loss_ : str, callable or None
    The loss that was trained on. It is None if a model file does not say.
time_ : float
    The time η·t, or η·steps, that training reached.""",
    "class_attributes": """\
noise_ : float
    The squared error on held-out training rows, for labels of ±1.""",
}


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def estimator(cls: _Class) -> _Class:
    """Give a class the constructor that its bases add up to, and its docstring the paragraphs."""
    if cls.__doc__:  # Python's -OO removes it.
        cls.__doc__ = inspect.cleandoc(cls.__doc__).format_map(_PARAGRAPHS)
    return dataclass(eq=False, repr=False, kw_only=True)(cls)  # type: ignore[return-value]
