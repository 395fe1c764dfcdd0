"""The model file: an uncompressed ZIP of one JSON manifest and NumPy arrays. It holds no pickle."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from wideqnn import __version__
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._files import atomic_write
from wideqnn._models.devices import find_device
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


def load(path: str | os.PathLike[str], *, device: str = "cpu") -> Any:
    """Read what `save` stored, onto a device. This runs no code from the file and opens no other."""
    find_device(device)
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
            if manifest["version"] > VERSION:
                raise UnsupportedError(
                    f"{path} has format version {manifest['version']}, from a newer wideqnn; "
                    f"this one reads up to {VERSION}. Upgrade wideqnn."
                )
            return Decoder(
                [_read_array(archive, f"{k}.npy") for k in range(len(members) - 1)], device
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
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # reading to the end also checks the CRC
            raise ValueError(f"{name} is longer than its array")
        return array
