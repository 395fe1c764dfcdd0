"""A job that has run by the time that its caller gets it."""

import uuid
from collections.abc import Callable
from typing import Any

from qiskit.primitives import BasePrimitiveJob
from qiskit.providers import JobStatus


class FinishedJob(BasePrimitiveJob):
    """It runs on the caller's thread, so Ctrl-C ends it, and no circuit can change beneath it.

    As in Qiskit's own jobs, an error is raised by `result`.
    """

    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__(str(uuid.uuid4()))
        self._result = None
        self._error: Exception | None = None
        try:
            self._result = work()
        except Exception as error:
            self._error = error

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._result

    def status(self) -> JobStatus:
        return JobStatus.DONE if self._error is None else JobStatus.ERROR

    def done(self) -> bool:
        return self._error is None

    def running(self) -> bool:
        return False

    def cancelled(self) -> bool:
        return False

    def in_final_state(self) -> bool:
        return True

    def cancel(self) -> bool:
        return False
