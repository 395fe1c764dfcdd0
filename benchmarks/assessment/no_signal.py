"""How often `assess` finds a signal in 60 generated tables that hold none for new rows.

Twenty have a repeated identifier, twenty have copies, and twenty drift along a column of dates.
Half of each are classifications. `--shuffle` shows what a random split makes of the same tables.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import wideqnn as wq


def with_identifier(rng, features):
    """Each subject has a place of its own among the features, and a target of its own."""
    subjects = rng.integers(12, 80)
    subject = rng.permutation(
        np.arange(subjects).repeat(rng.integers(2, 2 + 600 // subjects, subjects))
    )
    noise = rng.uniform(0.02, 0.4) * rng.normal(size=(len(subject), features))
    table = pd.DataFrame(rng.normal(size=(subjects, features))[subject] + noise).add_prefix("x")
    table.insert(0, "subject_id", subject + 100)
    return table, rng.normal(size=subjects)[subject]


def with_copies(rng, features):
    """Rows of measurements or of bits, each entered several times."""
    rows = rng.integers(50, 130)
    if rng.random() < 0.5:
        distinct = rng.normal(size=(rows, features))
    else:
        distinct = rng.integers(0, 2, (rows, features + 7))
    entered = rng.permutation(np.arange(rows).repeat(rng.integers(2, 6, rows)))
    return pd.DataFrame(distinct[entered]).add_prefix("x"), rng.normal(size=rows)[entered]


def with_drift(rng, features):
    """Independent random walks, with a little noise."""
    rows = rng.integers(200, 500)
    walks = np.cumsum(rng.normal(size=(rows, features + 1)), axis=0)
    walks += rng.uniform(0, 1) * rng.normal(size=walks.shape)
    table = pd.DataFrame(walks[:, 1:]).add_prefix("x")
    table.insert(0, "date", pd.date_range("2020-01-01", periods=rows))
    return table, walks[:, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="chooses other tables")
    parser.add_argument("--shuffle", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", wq.DataWarning)
    for number, make in enumerate((with_identifier, with_copies, with_drift)):
        found = best = 0
        for index in range(20):
            rng = np.random.default_rng([arguments.seed, number, index])
            table, y = make(rng, rng.integers(2, 7))
            answer = wq.assess(
                lambda inputs: wq.circuits.brickwork(max(inputs, 8), 4, inputs),
                table,
                y > np.median(y) if index % 2 else y,
                shuffle=arguments.shuffle,
                time_budget=1,
            )
            found += answer.beats_baseline
            best += answer.beats_best_baseline
        print(f"{make.__name__}: of 20, {found} beat the constant, and {best} the best baseline")


if __name__ == "__main__":
    main()
