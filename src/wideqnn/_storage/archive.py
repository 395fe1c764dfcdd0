"""The model file: an uncompressed ZIP of one JSON manifest and NumPy arrays. It holds no pickle."""

import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib import format as npy

from wideqnn import __version__
from wideqnn._checks import whole_number
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._files import atomic_write
from wideqnn._models.devices import find_device
from wideqnn._storage.objects import Decoder, Encoder

FORMAT = "wideqnn"
VERSION = 3
_MANIFEST = "manifest.json"


def save(obj: object, path: str | os.PathLike[str]) -> None:
    """Write a model file. An existing file is replaced only once the new one is whole.

    Parameters
    ----------
    obj : object
        A `Circuit`, `Network`, `Copies`, `Mixture`, `Head`, `Forecast` or fitted estimator, or a
        dict or list of these, of arrays and of plain values. An estimator keeps its preparation of
        the data, its labels and its column names, but no parameter that is code.
    path : str or path-like
        The file to write. By custom its name ends in ".wqnn".

    Examples
    --------
    >>> import pathlib, tempfile, wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(qubits=8, layers=2, inputs=1))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "network.wqnn")
    ...     wq.save({"net": net, "theta": net.init(seed=0)}, path)
    ...     wq.load(path)["theta"].shape
    (16,)
    """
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


def load(path: str | os.PathLike[str], *, device: Literal["cpu", "cuda"] = "cpu") -> Any:
    """Read a model file of this or any earlier version. No code in the file is ever run.

    Parameters
    ----------
    path : str or path-like
        A file that `save` or `wideqnn train` wrote.
    device : {"cpu", "cuda"}
        Where the networks in the file are to be computed.

    Returns
    -------
    object
        What was saved, with lists in place of tuples. A `Forecast` is computed again.

    Raises
    ------
    InputError
        If the file is damaged or compressed, or comes from a newer version of the library.
    """
    find_device(device)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            # Nothing is compressed and nothing is read twice, so nothing can outgrow the file.
            size = sum(member.file_size for member in members)
            if size > os.path.getsize(path) or any(member.compress_type for member in members):
                raise ValueError("its contents are compressed")
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != FORMAT:
                raise ValueError("it is of another format")
            if whole_number(manifest["version"], "its version", 1) > VERSION:
                raise UnsupportedError(
                    f"{path} has format version {manifest['version']}, from a newer wideqnn; "
                    f"this one reads up to {VERSION}. Upgrade wideqnn."
                )
            arrays = [_read_array(archive, f"{k}.npy") for k in range(len(members) - 1)]
            return Decoder(arrays, manifest["version"], device).decode(manifest["object"])
    except UnsupportedError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # A damaged file can make a parser or constructor raise anything.
        raise InputError(
            f"{path} is damaged, or is not a wideqnn model: {str(error)[:200]}"
        ) from None


def is_model(path: Path) -> bool:
    """Whether a file says that it is one of ours, and so may be replaced by another."""
    try:
        with zipfile.ZipFile(path) as archive:
            is_stored = not archive.getinfo(_MANIFEST).compress_type
            return is_stored and json.loads(archive.read(_MANIFEST))["format"] == FORMAT
    except Exception:  # Another kind of file can make a parser raise anything.
        return False


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as member:
        # NumPy would allocate whatever the header claims.
        is_short = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
        size = archive.getinfo(name).file_size - member.tell()
        if not dtype.itemsize or math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"{name} is not as long as its array")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)  # Reading to the end checks the CRC.
