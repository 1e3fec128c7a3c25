"""Errors whose message is meant for the user."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class StaticRosError(Exception):
    """An error that its message explains; the CLI and the node show it without a traceback.

    `hint` is fixed text that names options in braces, as in "Give {hfov}.", since each front end spells them its way.
    """

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message, self.hint = message, hint

    def __str__(self) -> str:
        return self.format_message(str)

    def format_message(self, format_option: Callable[[str], str]) -> str:
        if not self.hint:
            return self.message
        hint = re.sub(r"\{(\w+)\}", lambda option: format_option(option[1]), self.hint)
        return f"{self.message}\n{hint}" if "\n" in self.message else f"{self.message.rstrip('.')}. {hint}"

    def add_context(self, subject: object) -> "StaticRosError":
        """The same error, saying which file or topic it concerns."""
        return type(self)(f"{subject}: {self.message}", self.hint)


class InputError(StaticRosError, ValueError):
    """A file, message or argument cannot be used."""


class WriteError(StaticRosError, OSError):
    """A file cannot be written."""


class MissingDependencyError(StaticRosError):
    """An optional package is not installed."""


@contextmanager
def error_context(subject: object) -> Iterator[None]:
    """Errors from the block say which file or topic they are about."""
    try:
        yield
    except StaticRosError as error:
        raise error.add_context(subject) from error


def import_optional(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"{module} is needed here ({error}). In the static_ros checkout, run: pip install '.[{extra}]'"
        ) from error
