"""The errors and warnings that the library raises on purpose."""

from collections.abc import Mapping
from copy import copy
from typing import Any, NamedTuple


class Remedy(NamedTuple):
    """A setting whose change would avoid an error. Each interface spells the setting its own way."""

    setting: str  # its key in an interface's spellings
    sentence: str  # with {} for the spelling
    in_python: str


RAISE_MEMORY = Remedy(
    "memory", "You can raise the budget with {}.", "Network(..., budget=wq.Budget(memory=...))"
)
RAISE_OPERATIONS = Remedy(
    "operations",
    "You can raise the budget with {}.",
    "Network(..., budget=wq.Budget(operations=...))",
)
ALLOW_TOLERANCE = Remedy(
    "tolerance", "You can allow an approximation with {}.", "Network(..., tolerance=0.01)"
)
RAISE_TOLERANCE = Remedy(
    "tolerance", "You can allow a larger error with {}.", "Network(..., tolerance=...)"
)


class InputError(ValueError):
    """Bad input. The message names the cause, and what to do about it.

    Parameters
    ----------
    problem : str
        What is wrong, in words that hold for every interface.
    *remedies : Remedy
        Settings whose change would help. The message gives them as they are spelled in Python.
    """

    def __init__(self, problem: str = "", *remedies: Remedy) -> None:
        self.problem = problem
        self.remedies = remedies
        super().__init__(self.worded({remedy.setting: remedy.in_python for remedy in remedies}))

    def worded(self, spellings: Mapping[str, str]) -> str:
        """Give the message for another interface than Python.

        Parameters
        ----------
        spellings : dict
            How that interface spells each setting, such as `{"memory": "--memory GB"}`.

        Returns
        -------
        str
            The problem, and those of the remedies that the interface has.
        """
        advice = [
            remedy.sentence.format(spellings[remedy.setting])
            for remedy in self.remedies
            if remedy.setting in spellings
        ]
        return " ".join([self.problem, *advice])


class UnsupportedError(InputError):
    """A well-formed request that the library cannot answer.

    Parameters
    ----------
    problem : str
        What cannot be done, and why.
    *remedies : Remedy
        Settings whose change would help.
    """


class MissingExtraError(InputError, ImportError):
    """An optional framework is not installed. It is an `ImportError` too.

    Parameters
    ----------
    problem : str
        What is missing, with the command that installs it.
    *remedies : Remedy
        Settings whose change would help.
    """


class UntrainableError(InputError):
    """No weight changes the network on the rows given."""


class TooCostlyError(InputError):
    """Work beyond the memory or operation budget, which is refused before it starts.

    Parameters
    ----------
    problem : str
        The work, and what it would take.
    *remedies : Remedy
        Settings whose change would help.
    """


class UnsettledError(TooCostlyError):
    """A truncated value cannot be brought within its tolerance at the point that is asked for."""


class DivergedError(InputError):
    """Training diverged.

    Parameters
    ----------
    message : str
        How the loss rose.
    learning_rate : float
        A learning rate that should work. It is kept as an attribute.
    run : Run, optional
        The run so far. It is kept as an attribute.
    """

    def __init__(self, message: str, learning_rate: float = 0.0, run: object = None) -> None:
        super().__init__(message)
        self.learning_rate = learning_rate
        self.run: Any = run


class SampledWarning(UserWarning):
    """A result that is usually exact was estimated, by sampling or at a low rank."""


class DataWarning(UserWarning):
    """A column or row of a DataFrame was left out, or a missing cell was filled in."""


class UnfinishedWarning(UserWarning):
    """Training reached its cap on work before the time that was asked for."""


def prefixed(error: InputError, prefix: str) -> InputError:
    """The same error, with some words about its place put first."""
    changed = copy(error)
    InputError.__init__(changed, prefix + error.problem, *error.remedies)
    return changed
