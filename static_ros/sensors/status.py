"""The status of one sensor input."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple


class State(IntEnum):
    """In order of severity."""

    OFF = 0
    ABSENT = 1
    """No message has been received. This is not an error, because every sensor is optional."""
    OK = 2
    CORRECTED = 3
    """The input has an error that is compensated."""
    ERROR = 4


class Status(NamedTuple):
    state: State
    text: str


OFF = Status(State.OFF, "turned off")
ABSENT = Status(State.ABSENT, "nothing received")


def merge_statuses(statuses: Iterable[Status]) -> Status:
    """Return the most severe state, with the texts of the statuses that have it."""
    statuses = list(statuses) or [ABSENT]
    state = max(status.state for status in statuses)
    return Status(state, "; ".join(dict.fromkeys(status.text for status in statuses if status.state is state)))
