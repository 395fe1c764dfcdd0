"""Writing a file so that it is either whole or as it was."""

import glob
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wideqnn._errors import InputError

if sys.platform != "win32":
    import fcntl


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write to a hidden file beside `path`, which takes its place once it is whole.

    A link is followed, and a file that is replaced keeps its permissions. What a killed writer of
    the same path left behind is removed.
    """
    target = Path(os.path.realpath(path))
    stem = f".{target.name[:50]}."
    temporary = target.parent / f"{stem}{uuid.uuid4().hex[:8]}.partial"
    try:
        for other in target.parent.glob(f"{glob.escape(stem)}{'[0-9a-f]' * 8}.partial"):
            _remove_if_abandoned(other)
        with _claimed(temporary) as file:
            if target.is_file():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # Windows renames no file that is open.
                file.close()
            temporary.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):  # It was renamed, or never made.
            temporary.unlink()


def _claimed(path: Path) -> BinaryIO:
    """A new file, with a lock that lasts until it is closed or its process dies."""
    while True:
        file = path.open("wb")
        if sys.platform != "win32":
            with suppress(OSError):  # Where there are no locks, no other writer removes it either.
                fcntl.flock(file, fcntl.LOCK_EX)
        if path.exists():  # Otherwise another writer removed it just before it was locked.
            return file
        file.close()


def _remove_if_abandoned(path: Path) -> None:
    with suppress(OSError):  # Its writer is alive, or it is not ours to remove.
        if sys.platform == "win32":  # Windows removes no file that is open.
            path.unlink()
        else:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
