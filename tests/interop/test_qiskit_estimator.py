"""`wideqnn.qiskit.Estimator` against Qiskit's reference and Aer.

`python -m tests.interop.test_qiskit_estimator 0 2000` tries a range of random circuits.
"""

import copy
import pickle
import sys
import traceback
import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import Gate, Parameter, library
from qiskit.primitives import StatevectorEstimator
from qiskit.providers import JobStatus
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_aer.primitives import EstimatorV2

import wideqnn as wq
from tests.helpers import random_qiskit
from wideqnn._interop.primitives.templates import Template
from wideqnn.qiskit import Estimator

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
# Those of the observables and of the parameter values.
SHAPES = [((), ()), ((), (3,)), ((2,), ()), ((3,), (3,)), ((2, 1), (3,)), ((2,), (3, 1, 1))]
INVALID = "Qiskit cannot build or run it"


def values_of(estimator, *pubs, **options):
    return [result.data.evs for result in estimator.run(pubs, **options).result()]


def assert_as_reference(*pubs):
    expected = values_of(StatevectorEstimator(), *pubs)
    for ours, theirs in zip(values_of(Estimator(), *pubs), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9, strict=True)


@pytest.fixture
def readings(monkeypatch):
    """A list that grows whenever a circuit is imported."""
    seen, read = [], Template.read
    monkeypatch.setattr(Template, "read", lambda *given: seen.append(None) or read(*given))
    return seen


def random_case(seed):
    """Pubs of one random circuit, free and then bound, and what each must give."""
    width, is_dynamic = 3 + seed % 5, seed % 4 == 3
    kinds = ["gate"] * 5 + ["idle"]
    kinds += ["measure", "if", "if", "switch", "for", "reset", "channel"] * is_dynamic
    draw = random_qiskit.Draw(seed)
    circuit, steps, near = random_qiskit.random_circuit(draw, width, kinds)
    of_observables, of_values = draw.pick(SHAPES)
    observables = np.empty(of_observables, object)
    for index in np.ndindex(of_observables):
        observables[index] = random_qiskit.random_observable(draw, width, near)
    values = draw.rng.uniform(-1, 1, (*of_values, circuit.num_parameters))
    rows = draw.rng.uniform(-1, 1, (2, circuit.num_parameters))
    last = observables[index]

    def bound(row):  # Qiskit's copies of a circuit share some gates, which binding changes.
        anew = random_qiskit.random_circuit(random_qiskit.Draw(seed), width, kinds)[0]
        return anew.assign_parameters(row)

    def reference(observable, row):
        if is_dynamic:
            named = dict(zip(circuit.parameters, row, strict=True))
            return random_qiskit.expectation(steps, width, observable, named)
        bare = QuantumCircuit.from_instructions(bound(row).data, qubits=circuit.qubits)
        return values_of(StatevectorEstimator(), (bare, observable))[0]

    free = (circuit, observables.tolist(), values)
    first = np.vectorize(reference, signature="(),(n)->()", otypes=[float])(observables, values)
    pubs = [free, *((bound(row), last) for row in rows), free]
    return pubs, [first, *(reference(last, row) for row in rows), first]


def outcome(seed):
    """Why there are no equal values, or "equal". A wrong number or a crash raises."""
    with warnings.catch_warnings(action="ignore"):
        try:
            pubs, expected = random_case(seed)
        except KeyboardInterrupt:
            raise
        except BaseException:  # Qiskit panics on binding some modified gates.
            return INVALID
        try:
            found = [values_of(Estimator(), pub)[0] for pub in pubs]
        except wq.InputError as error:
            return str(error)[:130]
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-7)
    return "equal"


def test_random_circuits():
    outcomes = Counter(map(outcome, range(12)))
    assert outcomes["equal"] >= 10
    assert outcomes.keys() <= {"equal", INVALID}


def test_pubs_that_share_circuits_observables_or_values():
    circuit = library.efficient_su2(3, reps=1)
    first, second = np.random.default_rng(0).normal(size=(2, 4, circuit.num_parameters))
    by_name = {parameter.name: first[:, k] for k, parameter in enumerate(circuit.parameters)}
    assert_as_reference(
        *((circuit, observable, rows) for observable in ("XYZ", "ZIZ") for rows in (first, second)),
        (circuit, "XYZ", first[0].tolist()),
        (circuit, "XYZ", first[1].tolist()),
        (circuit.reverse_bits(), "XYZ", first),
        (circuit, {"III": 2.0, "IXI": -1.0}, dict(reversed(by_name.items()))),
        (circuit, "III", second),
        (circuit, "XYZ", first[:0]),
    )


def test_parameters_bind_in_sorted_order_and_may_be_only_in_the_phase():
    circuit = QuantumCircuit(2, global_phase=Parameter("a"))
    circuit.rx(Parameter("w10"), 0)
    circuit.ry(Parameter("w2"), 1)
    assert_as_reference((circuit, ["IY", "XI"], [0.1, 0.5, 0.9]))


def test_projectors():
    circuit = library.real_amplitudes(2, reps=1).assign_parameters([1, 2, 3, 4])
    projectors = SparseObservable.from_list([("0+", 2.0), ("r1", 0.5)])
    (expected,) = values_of(
        Estimator(), (circuit, SparsePauliOp.from_sparse_observable(projectors))
    )
    assert values_of(Estimator(), (circuit, projectors))[0] == pytest.approx(expected)


@pytest.mark.parametrize("seed", [lambda: 3, lambda: np.random.default_rng(3)])
def test_a_precision_adds_the_very_noise_of_the_reference(seed):
    circuit = library.real_amplitudes(2, reps=1)
    rows = np.arange(12.0).reshape(3, 4)
    pubs = [(circuit, [["XZ"], ["ZZ"]], rows), (circuit, "ZZ", rows, 0.5), (circuit, "ZZ", rows, 0)]
    ours, theirs = (
        kind(default_precision=0.1, seed=seed()).run(pubs).result()
        for kind in (Estimator, StatevectorEstimator)
    )
    assert ours.metadata == theirs.metadata
    for one, other in zip(ours, theirs, strict=True):
        assert one.metadata == other.metadata
        np.testing.assert_allclose(one.data.evs, other.data.evs, atol=1e-12)
        np.testing.assert_array_equal(one.data.stds, other.data.stds)


def changeable():
    inner = QuantumCircuit(1)
    inner.ry(0.3, 0)
    circuit = QuantumCircuit(2)
    circuit.u(1.0, 2.0, 3.0, [0, 1])
    circuit.rx(2 * Parameter("a"), 0)
    circuit.append(inner.to_gate(), [1])
    circuit.unitary(library.RXGate(0.7).to_matrix(), 0)
    circuit.append(library.PauliEvolutionGate(SparsePauliOp("XZ"), 0.4), [0, 1])
    circuit.append(inner.to_gate().control(1, annotated=False), [0, 1])
    circuit.append(inner.to_gate().control(1, annotated=True), [1, 0])
    return circuit


def replace(circuit, place, **changes):
    circuit.data[place] = circuit.data[place].replace(**changes)


CHANGES = {
    "a new gate": lambda c: c.sx(0),
    "an angle": lambda c: replace(c, 0, params=[1.0, 2.5, 3.0]),
    "a formula": lambda c: replace(c, 2, params=[2.000001 * c.parameters[0]]),
    "a qubit": lambda c: replace(c, 2, qubits=[c.qubits[1]]),
    "a definition": lambda c: c.data[3].operation.definition.h(0),
    "a matrix": lambda c: replace(c, 4, operation=library.UnitaryGate(library.HGate())),
    "a Hamiltonian": lambda c: np.copyto(c.data[5].operation.operator.coeffs, 3),
    "a control's state": lambda c: setattr(c.data[6].operation, "ctrl_state", 0),
    "a modifier": lambda c: setattr(c.data[7].operation.modifiers[0], "ctrl_state", 0),
    "a controlled phase": lambda c: setattr(
        c.data[7].operation.base_op.definition, "global_phase", 1.0
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_place_is_seen(change):
    circuit = changeable()
    pub = (circuit, SparsePauliOp(["XY", "ZX", "YI"]), [0.9])
    before = [values_of(Estimator(), pub)[0] for _ in range(2)]
    CHANGES[change](circuit)
    assert abs(values_of(Estimator(), pub)[0] - before[1]) > 1e-8
    assert_as_reference(pub)


def test_a_changed_observable_condition_or_hidden_state_is_seen():
    class Hidden(Gate):
        angle = 0.0

        def __array__(self, dtype=None, copy=None):
            return library.RYGate(Hidden.angle).to_matrix()

    circuit, observable = QuantumCircuit(2, 1), SparsePauliOp("ZI")
    circuit.x(0)
    circuit.measure(0, 0)
    with circuit.if_test((circuit.clbits[0], 1)):
        circuit.x(1)
    assert values_of(Estimator(), (circuit, observable)) == [pytest.approx(-1)]
    observable.coeffs[0] = 2
    assert values_of(Estimator(), (circuit, observable)) == [pytest.approx(-2)]
    circuit.data[2].operation.condition = (circuit.clbits[0], 0)
    assert values_of(Estimator(), (circuit, observable)) == [pytest.approx(2)]
    circuit.append(Hidden("hidden", 1, []), [1])
    for Hidden.angle in (0.0, 1.0):
        assert values_of(Estimator(), (circuit, "ZI")) == [pytest.approx(np.cos(Hidden.angle))]


def test_a_parameter_is_not_taken_for_the_formula_that_its_name_spells():
    x, twice = Parameter("x"), Parameter("2*x")
    for angles in ((2 * x, twice), (twice, 2 * x)):
        circuit = QuantumCircuit(1)
        circuit.rx(angles[0], 0)
        circuit.ry(angles[1], 0)
        assert_as_reference((circuit, "X", [0.3, 0.5]))


ANGLES = st.sampled_from([0.0, np.pi / 2, np.pi, 0.3, -1.1])


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.tuples(*[ANGLES] * 4), min_size=1, max_size=3), max_size=3))
def test_no_history_of_bound_angles_changes_a_value(calls):
    circuit = library.real_amplitudes(2, reps=1)
    for rows in calls:
        assert_as_reference(*((circuit.assign_parameters(row), "XZ") for row in rows))


def test_circuits_that_are_built_and_bound_anew_share_one_plan(readings):
    for step in range(1, 5):
        circuit = QuantumCircuit(QuantumRegister(3))
        circuit.append(library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"])).to_gate(), range(3))
        circuit.append(library.PauliEvolutionGate(SparsePauliOp("XYZ"), step / 7), range(3))
        assert_as_reference((circuit.assign_parameters([0.1 * step, 0.3]), "ZXZ"))
    assert len(readings) == 1


def test_a_wide_circuit():
    circuit = QuantumCircuit(200)
    circuit.ry(Parameter("a"), 0)
    circuit.cx(range(199), range(1, 200))
    circuit.measure_all()
    (values,) = values_of(Estimator(), (circuit, ["X" * 200, "Z" + "I" * 199], [0.4]))
    np.testing.assert_allclose(values, [np.sin(0.4), np.cos(0.4)])


def test_a_devices_noise_is_that_of_aers_estimator():
    backend = GenericBackendV2(3, seed=1)
    circuit = transpile(library.efficient_su2(2, reps=2), backend, initial_layout=[2, 0])
    observable = SparsePauliOp(["XZ", "ZY"]).apply_layout(circuit.layout)
    rows = np.random.default_rng(0).normal(size=(2, circuit.num_parameters))
    pubs = [(circuit, observable, rows), (circuit.assign_parameters(rows[0]), observable)]
    aer = EstimatorV2.from_backend(AerSimulator.from_backend(backend, method="density_matrix"))
    expected = np.hstack(values_of(aer, *pubs))
    estimator = Estimator(noise=backend)
    assert np.abs(np.hstack(values_of(Estimator(), *pubs)) - expected).max() > 1e-4
    for each in (estimator, copy.deepcopy(estimator)):
        np.testing.assert_allclose(np.hstack(values_of(each, *pubs)), expected, atol=1e-8)


def test_a_label_decides_a_gates_noise():
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.25, 1), "x")
    estimator = pickle.loads(pickle.dumps(Estimator(noise=model)))
    for label, expected in ((None, -0.75), ("exact", -1.0)):
        circuit = QuantumCircuit(1)
        circuit.x(0, label=label)
        assert values_of(estimator, (circuit, "Z")) == [pytest.approx(expected)]


def test_a_job_tells_its_state_and_keeps_its_error():
    circuit = library.real_amplitudes(1, reps=0)
    job = pickle.loads(pickle.dumps(Estimator().run([(circuit, "Z", [0.0])])))
    assert (job.status(), job.done(), job.cancel()) == (JobStatus.DONE, True, False)
    assert job.result()[0].data.evs == 1
    failed = Estimator().run([(circuit, "Z", [np.nan])])
    assert (failed.status(), failed.in_final_state()) == (JobStatus.ERROR, True)
    with pytest.raises(wq.InputError, match="parameter"):
        failed.result()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"device": "tpu"}, "device"), ({"tolerance": 2}, "tolerance"), ({"noise": 0.1}, "backend")],
)
def test_bad_settings_are_refused_at_once(options, message):
    with pytest.raises(wq.InputError, match=message):
        Estimator(**options)


def main(first, stop):
    causes = Counter()
    for seed in range(first, stop):
        try:
            causes[cause := outcome(seed)] += 1
        except Exception:
            causes[cause := "wrong or crashed"] += 1
            print(traceback.format_exc(limit=-4))
        if cause not in ("equal", INVALID):
            print(f"Seed {seed}: {cause}", flush=True)
    for cause, count in causes.most_common():
        print(f"{count:5}  {cause}")
    return "wrong or crashed" in causes


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2])))
