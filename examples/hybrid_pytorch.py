"""A layer of 1,000 qubits between two classical ones."""

import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import wideqnn as wq
from wideqnn.torch import QuantumLayer

X, y = load_wine(return_X_y=True)
X, y = torch.tensor(scale(X), dtype=torch.float32), torch.tensor(y)

torch.manual_seed(0)
blocks = [
    {f"Z{qubit}": 1.0 for qubit in range(start, start + 100)} for start in range(0, 1000, 100)
]
net = wq.Network(wq.circuits.brickwork(1000, 3, inputs=6), blocks, norm=4.0)
model = torch.nn.Sequential(torch.nn.Linear(13, 6), QuantumLayer(net), torch.nn.Linear(10, 3))

optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(40):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(X[::2]), y[::2]).backward()
    optimizer.step()
print(f"Test accuracy {(model(X[1::2]).argmax(1) == y[1::2]).float().mean():.2f}")
