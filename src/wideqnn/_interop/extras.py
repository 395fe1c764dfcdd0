"""Optional frameworks."""

from importlib import import_module
from typing import Any

from wideqnn._errors import MissingExtraError


def require(package: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise MissingExtraError(
            f"This needs {package}. Install it with: pip install {package}"
        ) from None
