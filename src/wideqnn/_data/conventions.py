"""How a training file was written, which a model stores so that later files are read alike."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notation:
    """How a column's numbers were written."""

    unit: str  # The currency or percent sign that they bore, or "".
    has_fractions: bool
    has_thousands: bool


@dataclass(frozen=True)
class Conventions:
    """What a later file may be too short to show."""

    decimal: str
    encoding: str | None  # Only one that the user named.
    notations: dict[str, Notation]  # For each column of numbers, by its label as text.
