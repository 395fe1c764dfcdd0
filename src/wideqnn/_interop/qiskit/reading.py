"""One Qiskit circuit as one of ours, with the check of that import."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.expressions import unpack
from wideqnn._circuit.observables import Term
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._extras import require
from wideqnn._interop.deferral import Deferral
from wideqnn._interop.outcomes import Outcome
from wideqnn._interop.qiskit.angles import AngleTranslator
from wideqnn._interop.qiskit.circuits import CircuitReader
from wideqnn._interop.verify import ImportCheck, is_small, trial_points

_PROBES = 24
_Trial = dict[str, float]  # the value of each parameter, by name


class Reading:
    """Reads a circuit into `program`. Choose the outputs there, and then call `finished`."""

    def __init__(
        self,
        source: Any,
        inputs: Sequence[str],
        weights: Sequence[str],
        *,
        keeps_results: bool = False,
    ) -> None:
        self._qiskit = require("qiskit")
        self.source = source
        self._symbols = symbols = Circuit(1, inputs, weights)
        self._graph, _ = unpack(symbols.weights)
        self._names = [*weights, *inputs]
        leaves = [*symbols.weights, *symbols.inputs]
        self._angles = AngleTranslator(dict(zip(self._names, leaves, strict=True)))
        self.program = Deferral(source.num_qubits, keeps_results=keeps_results)
        self._reader = CircuitReader(self._qiskit, self._graph, self._angles, self.program)
        try:
            self._reader.read(source, range(source.num_qubits), source.clbits)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # an instruction's own methods may raise anything
            raise UnsupportedError(
                f"Cannot import some instruction of the circuit ({type(error).__name__}: "
                f"{error!s:.200}). Write it with standard gates."
            ) from error

    @property
    def is_dynamic(self) -> bool:
        """Whether it has more than final measurements."""
        return self._reader.is_dynamic

    def value_of_bit(self, bit: Any) -> Outcome:
        """What a classical bit of `source` holds at the end."""
        return self._reader.value_of_bit(bit)

    def finished(self, *, simulates: bool = True) -> Circuit:
        """The circuit, once its formulas and its gates' matrices are checked against Qiskit's.

        If it `simulates`, Qiskit also runs each kind of standard gate, and a small circuit whole.
        """
        program = self.program
        imported = program.circuit(self._symbols)
        angles = self._graph.terms_in(ours for _, ours in self._angles.translated)
        points = trial_points(self._graph, angles)
        trials = [dict(zip(self._names, point.tolist(), strict=True)) for point in points]
        check = ImportCheck(self._graph, points)
        self._check_angles(check, trials)
        gates = self._reader.gates
        for claim in [*(gates.standard_claims.values() if simulates else ()), *gates.claims]:
            matrices = self._matrices(claim.operation, len(claim.qubits), trials)
            name = claim.operation.name
            check.unitary(name, claim.block, claim.qubits, matrices, with_phase=claim.with_phase)
        is_static = not self.is_dynamic and program.num_qubits == self.source.num_qubits
        if simulates and is_static and is_small(program.num_qubits, program.block):
            self._check_whole(check, imported, trials[0])
        return imported

    def _check_angles(self, check: ImportCheck, trials: list[_Trial]) -> None:
        for theirs, ours in self._angles.translated:
            numbers = [
                complex(theirs.bind_all({item: trial[item.name] for item in theirs.parameters}))
                for trial in trials
            ]
            real = [number.real if abs(number.imag) < 1e-12 else np.nan for number in numbers]
            check.angle(theirs, ours, real)
        check.finish()

    def _matrices(self, operation: Any, num_qubits: int, trials: list[_Trial]) -> list[Any]:
        alone = self._qiskit.QuantumCircuit(num_qubits)
        alone.append(operation, alone.qubits)
        try:
            with warnings.catch_warnings(action="ignore"):
                return [self._qiskit.quantum_info.Operator(_bound(alone, t)).data for t in trials]
        except Exception as error:
            raise UnsupportedError(
                f"The import cannot be checked, because Qiskit gives no matrix for {operation.name} "
                f"({error!s:.120}). Write it with standard gates."
            ) from error

    def _check_whole(self, check: ImportCheck, imported: Circuit, trial: _Trial) -> None:
        """Compare the two states on random products of Paulis."""
        info = self._qiskit.quantum_info
        unmeasured = self.source.copy_empty_like()
        for instruction in self.source.data:
            if not isinstance(instruction.operation, self._qiskit.circuit.Measure):
                unmeasured.append(instruction)
        is_noisy = any(applied.gate.is_channel for applied in self.program.block)
        simulate = info.DensityMatrix if is_noisy else info.Statevector
        try:
            with warnings.catch_warnings(action="ignore"):
                state = simulate(_bound(unmeasured, trial))
        except Exception:
            return  # Qiskit cannot simulate some instruction, and each has been checked alone
        rng = np.random.default_rng(0)
        width = self.source.num_qubits
        supports = [[qubit] for qubit in range(width) for _ in range(3)]
        supports += [
            rng.permutation(width)[:size].tolist() for size in rng.integers(2, 11, _PROBES)
        ]
        terms = [
            Term(1.0, "".join(rng.choice(list("XYZ"), len(qubits))), qubits) for qubits in supports
        ]
        expected = [
            state.expectation_value(info.Pauli(term.letters[::-1]), term.qubits).real
            for term in terms
        ]
        check.whole(imported, [[term] for term in terms], np.array(expected))


def _bound(circuit: Any, trial: _Trial) -> Any:
    return circuit.assign_parameters([trial[parameter.name] for parameter in circuit.parameters])
