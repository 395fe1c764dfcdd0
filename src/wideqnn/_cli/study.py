"""The work behind `wideqnn study`."""

from contextlib import nullcontext
from pathlib import Path

import wideqnn
from wideqnn._errors import InputError
from wideqnn._extras import require
from wideqnn._progress import show_progress


def run_study(name: str, folder: Path, quick: bool, seed: int, scheduler: str | None) -> None:
    try:
        connection = (
            nullcontext()
            if scheduler is None
            else require("distributed").Client(scheduler, timeout=10)
        )
    except OSError as error:
        raise InputError(f"Cannot reach the Dask scheduler {scheduler}: {error}") from None
    with connection as client, show_progress():
        study = getattr(wideqnn, f"study_{name}")(folder, quick=quick, seed=seed, client=client)
    print(
        study.exponents.to_string(
            index=False, na_rep="", float_format=lambda value: f"{round(value, 2) + 0.0:g}"
        )
    )
    print(
        "\nEach quantity goes as width^exponent, over the widths in the last columns; low and "
        f"high bound a 95% interval.\nThe tables and plots are in {folder}."
    )
