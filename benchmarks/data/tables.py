"""The time to read a table file, for files of 16 MB of numbers."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from wideqnn._data.dataset import Layout, read_tables


def main() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for rows, features in ((200_000, 10), (20_000, 100), (2_000, 1_000)):
            X = rng.normal(size=(rows, features))
            y = (X[:, 0] > 0).astype(int)
            frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
            np.savez(Path(folder, "table.npz"), X=X, y=y)
            frame.to_parquet(Path(folder, "table.parquet"))
            frame.to_csv(Path(folder, "table.csv"), index=False, float_format="%.5f")
            for path in sorted(Path(folder).iterdir()):
                read = partial(read_tables, str(path), None, Layout())
                seconds = min(timeit.repeat(read, number=1, repeat=2))
                print(f"{rows:>7,} × {features:<5,} {path.suffix:<9}{seconds:.2f} s")


if __name__ == "__main__":
    main()
