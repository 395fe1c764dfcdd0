"""The model file: an uncompressed ZIP of one JSON manifest and NumPy arrays. It holds no pickle."""

import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from wideqnn import __version__
from wideqnn._checks import positive_number, real_array, whole_number
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._files import atomic_write
from wideqnn._forecast.dynamics import read_lengths
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.tuning import Standardiser
from wideqnn._models.model import Model
from wideqnn._storage.objects import Decoder, Encoder

FORMAT, VERSION = "wideqnn", 1
_MANIFEST = "manifest.json"


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Store a circuit, a `Network`, `Copies`, `Mixture` or fitted estimator, or a dict of these and
    of arrays, such as `{"net": net, "theta": theta}`. The file is replaced only once it is whole."""
    encoder = Encoder()
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "object": encoder.encode(obj),
    }
    with atomic_write(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest))
        for index, array in enumerate(encoder.arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` stored. This runs no code from the file and opens no other."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            # Nothing is compressed and nothing is read twice, so nothing can outgrow the file.
            if any(m.compress_type for m in members) or sum(
                m.file_size for m in members
            ) > os.path.getsize(path):
                raise ValueError("its contents are compressed")
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != FORMAT:
                raise ValueError("it is of another format")
            if whole_number(manifest["version"], "its version", 1) > VERSION:
                raise UnsupportedError(
                    f"{path} has format version {manifest['version']}, from a newer wideqnn; "
                    f"this one reads up to {VERSION}. Upgrade wideqnn."
                )
            return _CheckingDecoder(
                [_read_array(archive, f"{k}.npy") for k in range(len(members) - 1)]
            ).decode(manifest["object"])
    except UnsupportedError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # whatever a damaged file makes a parser or constructor raise
        raise InputError(
            f"{path} is damaged, or is not a wideqnn model: {str(error)[:200]}"
        ) from None


def is_model(path: Path) -> bool:
    """Whether a file at least looks like one of ours, and so may be replaced by another."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return _MANIFEST in archive.namelist()


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as member:
        # NumPy would allocate whatever the header claims.
        is_short = npy.read_magic(member) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(
            member
        )
        size = archive.getinfo(name).file_size - member.tell()
        if not dtype.itemsize or math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"{name} is not as long as its array")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)  # reading to the end checks the CRC


class _CheckingDecoder(Decoder):
    """Everything but an estimator's fitted state is checked by the constructor that it goes to."""

    def decode(self, value: Any) -> Any:
        result = super().decode(value)
        if isinstance(value, dict) and value["type"] == "estimator":
            _check_fitted(result)
        return result


def _check_fitted(estimator: Any) -> None:
    """Its weights and rows go straight to compiled code, which trusts their shapes."""

    def require(condition: Any, name: str) -> None:
        if not condition:
            raise ValueError(f"the estimator's {name} does not match the rest")

    def is_array(value: Any, shape: tuple[int, ...], kinds: str = "f") -> bool:
        return isinstance(value, np.ndarray) and value.shape == shape and value.dtype.kind in kinds

    features = whole_number(estimator.n_features_in_, "n_features_in_", 1)
    positive_number(estimator.input_scale_, "input_scale_")
    require(isinstance(estimator.noise_, float) and estimator.noise_ >= 0, "noise_")
    scaling = estimator.standardiser_
    require(
        isinstance(scaling, Standardiser)
        and all(is_array(part, (features,)) for part in scaling)
        and (np.isfinite(scaling.centre) & (scaling.spread > 0)).all(),
        "standardiser_",
    )
    if hasattr(estimator, "feature_names_in_"):
        names = estimator.feature_names_in_
        require(
            is_array(names, (features,), "O") and all(isinstance(own, str) for own in names),
            "feature_names_in_",
        )
    if hasattr(estimator, "time"):
        require(isinstance(estimator.forecast_, Forecast), "forecast_")
        require(not read_lengths(estimator.time_, "time_").ndim, "time_")
        model, copies = estimator.forecast_.model, 1
    else:
        model, theta = estimator.model_, real_array(estimator.theta_, "theta_")
        require(isinstance(model, Model) and theta.shape[1:] == (model.num_weights,), "theta_")
        estimator.theta_, copies = np.ascontiguousarray(theta), len(theta)
    require(model.num_inputs == features and copies, "model")
    columns = copies * model.num_outputs
    if hasattr(estimator, "predict_proba"):
        require(is_array(estimator.classes_, (max(columns, 2),), "biufmMOSU"), "classes_")
    else:
        mean = real_array(estimator.target_mean_, "target_mean_")
        spread = real_array(estimator.target_std_, "target_std_")
        require(mean.shape == spread.shape and (mean.shape or (1,)) == (columns,), "target_mean_")
        estimator.target_mean_, estimator.target_std_ = mean[()], spread[()]
