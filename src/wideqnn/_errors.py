"""The errors that the library raises on purpose."""


class InputError(ValueError):
    """Bad input. The message names the value and the remedy."""


class UnsupportedError(InputError):
    """A well-formed request that the library cannot answer."""


class MissingExtraError(InputError, ImportError):
    """An optional framework is not installed. The message gives the command that installs it."""


class UntrainableError(InputError):
    """No weight changes the network on the rows given."""


class TooCostlyError(InputError):
    """Work beyond the memory or operation budget, refused before it starts."""


class SampledWarning(UserWarning):
    """A result that is usually exact was estimated, from drawn networks or at a low rank."""


class DataWarning(UserWarning):
    """A column or row of a DataFrame was left out, or a missing cell was filled in."""


class UnfinishedWarning(UserWarning):
    """Training reached its cap on work before the time that was asked for."""


class DivergedError(InputError):
    """Training diverged. `learning_rate` is one that should work, and `run` is the run so far."""

    def __init__(self, message: str, learning_rate: float = 0.0, run: object = None) -> None:
        super().__init__(message)
        self.learning_rate, self.run = learning_rate, run
