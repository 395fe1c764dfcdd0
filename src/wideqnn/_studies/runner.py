"""A study as independent units of work, each saved as it ends, so that a killed study resumes."""

import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wideqnn import __version__
from wideqnn._cluster import as_finished
from wideqnn._errors import InputError
from wideqnn._files import atomic_write
from wideqnn._progress import task
from wideqnn._theory.trends import fit_exponent

Rows = list[dict[str, Any]]


class StudyUnit(NamedTuple):
    """`work(rng, *arguments)` gives rows of the table. Its seed depends on its name, not on where
    or when it runs."""

    work: Callable[..., Rows]
    arguments: tuple[Any, ...]

    @property
    def name(self) -> str:
        return "-".join([self.work.__name__.strip("_"), *map(str, self.arguments)]).replace(
            " ", "_"
        )

    def run(self, seed: int) -> Rows:
        return self.work(
            np.random.default_rng([seed, zlib.crc32(self.name.encode())]), *self.arguments
        )


class Study(NamedTuple):
    """A study's tables, which are also written to its folder.

    Parameters
    ----------
    results : pandas.DataFrame
        One measurement a row.
    exponents : pandas.DataFrame
        One fitted power of the width a row, with its 95% confidence interval.
    """

    results: pd.DataFrame
    exponents: pd.DataFrame


def run_units(
    folder: Path, settings: dict[str, Any], units: Sequence[StudyUnit], client: Any
) -> Any:
    """The rows of all units. Those already in the folder are read, not run."""
    _claim(folder, settings | {"version": __version__})
    paths = {unit: folder / "parts" / f"{unit.name}.json" for unit in units}
    waiting = {
        unit: partial(unit.run, settings["seed"]) for unit in units if not paths[unit].exists()
    }
    with task("Study") as report:
        for done, (unit, rows) in enumerate(as_finished(waiting, client), start=1):
            with atomic_write(paths[unit]) as file:
                file.write(json.dumps(rows, default=float).encode())
            report(done / len(waiting))
    return pd.DataFrame([row for unit in units for row in _read_json(paths[unit])])


def _claim(folder: Path, settings: dict[str, Any]) -> None:
    path = folder / "settings.json"
    if path.exists():
        if (found := _read_json(path)) != settings:
            raise InputError(
                f"{folder} holds a study with other settings, {found}. Choose another folder."
            )
    elif folder.is_file() or any(item.suffix != ".partial" for item in folder.glob("*")):
        raise InputError(f"{folder} is not empty, and holds no study. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(json.dumps(settings, indent=2).encode())
        (folder / "parts").mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Delete it to have it computed again."
        ) from None


def mean_and_error(values: Any) -> dict[str, float]:
    return {
        "value": float(np.mean(values)),
        "stderr": float(np.std(values, ddof=1) / np.sqrt(np.size(values))),
    }


def exponents_of(table: Any, keys: list[str], width: str) -> Any:
    """The power of `width` in each group of rows that has three widths and only positive values."""
    rows = []
    for key, group in table.groupby(keys, sort=False, dropna=False):
        if (
            group[width].nunique() >= 3
            and (group["value"] > 0).all()
            and np.isfinite(group["value"]).all()
        ):
            slope, low, high = fit_exponent(group[width], group["value"])
            span = {"from": group[width].min(), "to": group[width].max()}
            rows.append(
                dict(zip(keys, key, strict=True))
                | {"exponent": slope, "low": low, "high": high}
                | span
            )
    return pd.DataFrame(rows)


def write_study(folder: Path, study: Study, figures: Iterable[tuple[str, Any]]) -> Study:
    for name, table in study._asdict().items():
        with atomic_write(folder / f"{name}.csv") as file:
            table.to_csv(file, index=False, float_format="%.6g")
    for name, figure in figures:
        with atomic_write(folder / f"{name}.png") as file:
            figure.savefig(file, format="png", dpi=100)
    return study
