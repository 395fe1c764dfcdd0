"""Optional frameworks."""

from importlib import import_module
from shlex import quote
from typing import Any

from wideqnn._errors import MissingExtraError


def require(package: str, distribution: str | None = None) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise MissingExtraError(
            f"This needs {package}. Install it with: pip install {quote(distribution or package)}"
        ) from None
