"""Choose among circuits by what training them would give."""

from sklearn.datasets import load_wine

import wideqnn as wq

X, y = load_wine(return_X_y=True)
candidates = {
    "ring, 1 layer": wq.circuits.brickwork(260, 1, 13),
    "ring, 4 layers": wq.circuits.brickwork(260, 4, 13),
    "lattice": wq.circuits.lattice(26, 26, 4, 13),
    "Abedi et al.": wq.circuits.abedi(260, 2, 13),
}
print(wq.compare(candidates, X, y).drop(columns="note"))
