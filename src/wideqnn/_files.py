"""Writing a file so that it is either whole or as it was."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wideqnn._errors import InputError


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A link is followed, and a file that is replaced keeps its permissions."""
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".{target.name[:50]}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with temporary.open("wb") as file:
            if target.is_file():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):  # it was renamed, or never made
            temporary.unlink()
