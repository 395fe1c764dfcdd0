"""Whether an array fits, both in the budget and on the back end."""

from wideqnn._backends.protocol import Backend
from wideqnn._budget import Budget, format_bytes
from wideqnn._errors import TooCostlyError


def check_room(size: float, what: str, remedy: str, budget: Budget, backend: Backend) -> None:
    budget.check_memory(size, what, remedy)
    if not backend.has_room(size):
        raise TooCostlyError(
            f"{what} would take {format_bytes(size)}, and the GPU has "
            f'{format_bytes(backend.free_bytes())} free. {remedy}, or the device "cpu".'
        )
