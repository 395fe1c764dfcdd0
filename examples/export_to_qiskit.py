"""Train a Qiskit circuit here, and take its weights back."""

import numpy as np
from qiskit.circuit.library import efficient_su2, z_feature_map
from qiskit.quantum_info import SparsePauliOp, Statevector

import wideqnn as wq

features, observable = z_feature_map(4, reps=1), SparsePauliOp("IIIZ")
net = wq.from_qiskit(features.compose(efficient_su2(4)), features.parameters, observable=observable)

X = np.random.default_rng(0).uniform(-1, 1, (100, 4))
y = 0.8 * np.sin(2 * X[:, 0])
run = wq.train(net, X, y, net.init(seed=0), wq.Adam(0.05, steps=300))

trained = net.circuit.to_qiskit(weights=run.theta)  # its inputs are still free
in_qiskit = Statevector(trained.assign_parameters(X[0])).expectation_value(observable).real
print(f"Qiskit {in_qiskit:.6f}, wideqnn {net(run.theta, X[:1])[0]:.6f}, target {y[0]:.2f}")
