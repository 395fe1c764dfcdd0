"""The one place where a data set is prepared for a network."""

import warnings
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.circuit import Circuit
from wideqnn._data.cells import counted
from wideqnn._data.columns import Column
from wideqnn._data.features import Features, fit_columns
from wideqnn._data.frames import as_table, is_frame
from wideqnn._data.relations import Relations, Splitting, find_relations
from wideqnn._data.targets import Classes, Quantities, Task, as_array, fit_target, has_label
from wideqnn._errors import DataWarning, InputError
from wideqnn._models.head import Head
from wideqnn._models.network import Network

CircuitLike = Circuit | Network | Head | Callable[[int], Circuit | Network | Head]

_IMPORTERS = {
    "pennylane": "from_pennylane",
    "qiskit": "from_qiskit",
    "qiskit_machine_learning": "from_qiskit",
}


class Rows(NamedTuple):
    """Rows as a network is given them."""

    X: Floats  # (n, inputs), before any input scale.
    y: Array  # Class indices (n,), or standardised quantities in the shape that y had.
    targets: Floats  # (n, columns), which the network is trained to give.
    notes: list[str]  # What was left out or filled in, for the user to see.


class Prepared(NamedTuple):
    """The training rows, and the coding that was fitted to them."""

    features: Features
    target: Classes | Quantities
    network: Network | Head | None  # None if no circuit was given.
    train: Rows
    relations: Relations  # Its `splitter` splits the training rows.

    def rows(self, X: Any, y: Any) -> Rows:
        """Other rows, coded as the training rows were. A class that those lack gets the index −1."""
        X, y, notes = labelled_rows(X, y, self.target)
        coded = self.target(y, strict=False) if isinstance(self.target, Classes) else self.target(y)
        notes += self.features.notes_on_range(X)
        return _code(self.features, self.target, self.network, X, coded, notes)


def prepare(
    X: Any,
    y: Any,
    circuit: CircuitLike | None = None,
    *,
    task: Task | None = None,
    rescale: bool = True,
    keep: Collection[str | int] = (),
    splitting: Splitting | Relations | None = None,
    target: Classes | Quantities | None = None,
) -> Prepared:
    """Fit the coding of features and targets to training rows, and apply it to them.

    A function given as `circuit` is called with the number of inputs, which categories raise and
    columns that are left out lower. Without `rescale`, numbers reach the circuit as they are.
    The columns in `keep` are never left out as identifiers or free text. If X is a share of a
    table, `splitting` is the share's `Relations`, and its columns are not judged again.
    A given `target` may have classes that y lacks.
    """
    splitting = splitting or Splitting()
    X, labels, notes = labelled_rows(X, y)
    if notes:
        splitting = splitting.take(has_label(y), len(y))
    y = labels
    is_share = isinstance(splitting, Relations)
    if not isinstance(splitting, Relations):
        splitting = find_relations(X, fit_columns(X, keep), splitting, keep)
    columns = splitting.columns
    if is_share and is_frame(X):
        pairs = zip(columns, X.items(), strict=True)
        columns = [column.for_share(cells) for column, (_, cells) in pairs]
    features = Features.fit(X, rescale=rescale, columns=columns)
    target = target or fit_target(y, task)
    network = None if circuit is None else resolve_circuit(circuit, features.num_inputs)
    if network is not None:
        if features.num_inputs != network.num_inputs == _num_inputs(splitting.columns):
            # The circuit was built for all of the table's categories, and these rows lack one.
            features = Features.fit(X, rescale=rescale, columns=splitting.columns)
        features = features.for_circuit(network.input_names)
    notes = features.notes_on_columns() + features.notes_on_running_numbers(X, keep) + notes
    train = _code(features, target, network, X, target(y), notes + features.notes_on_outliers(X))
    return Prepared(features, target, network, train, splitting)


def labelled_rows(
    X: Any, y: Any, target: Classes | Quantities | None = None
) -> tuple[Any, Array, list[str]]:
    """X and y without those rows of a DataFrame that have no label, and a note if there are any."""
    y = as_array(y)
    if not y.ndim:
        raise InputError(f"y must have a target for each row, not {y.item()!r:.80}.")
    X = as_table(X) if hasattr(X, "shape") else as_array(X)
    if y.shape[:1] != X.shape[:1]:
        raise InputError(f"y has shape {y.shape}, but X has shape {X.shape}. The rows must match.")
    if not is_frame(X) or (is_labelled := has_label(y, target)).all():
        return X, y, []
    if not is_labelled.any():
        raise InputError("No row has a label: every value of y is missing.")
    note = f"Left out {counted(int(np.sum(~is_labelled)), 'row')} with no label."
    return X[is_labelled], as_array(y[is_labelled]), [note]


def resolve_circuit(circuit: CircuitLike, num_inputs: int) -> Network | Head:
    """The network that a user's `circuit` argument stands for."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(circuit).__mro__}
    for library, importer in _IMPORTERS.items():
        if library in libraries:
            raise InputError(
                f"circuit is a {type(circuit).__name__}. Pass what wq.{importer} makes of it."
            )
    found = circuit
    if callable(found) and not isinstance(found, Network | Head):
        found = found(num_inputs)
    if isinstance(found, Circuit):
        return Network(found)
    if not isinstance(found, Network | Head):
        raise InputError(
            "circuit must be a wq.Circuit, a wq.Network, or a function of the number of "
            f"features that returns one, not {found!r:.80}."
        )
    return found


def warn_of(notes: Iterable[str], stacklevel: int = 2) -> None:
    """Tell a Python caller what the commands print. `stacklevel` is as in `warnings.warn`."""
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=stacklevel + 1)


def _num_inputs(columns: list[Column]) -> int:
    return sum(len(column.input_names) for column in columns)


def _code(
    features: Features,
    target: Classes | Quantities,
    network: Network | Head | None,
    X: Any,
    coded: Array,
    notes: list[str],
) -> Rows:
    targets = target.columns(coded, 1 if network is None else network.num_outputs)
    return Rows(features(X), coded, targets, notes + features.notes_on_cells(X))
