from wideqnn._training.schedules import (
    Schedule,
    Spectrum,
    describe_rate,
    read_lengths,
    read_schedule,
)

__all__ = ["Schedule", "Spectrum", "describe_rate", "read_lengths", "read_schedule"]
