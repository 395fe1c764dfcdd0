"""Writing a file so that it is either whole or as it was."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from wideqnn._errors import InputError


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    temporary = path.parent / f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):  # it was renamed, or never made
            temporary.unlink()
