"""Atomic writes: a crash or a full disk leaves the earlier file or the new one, never a partial one."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from static_ros.errors import WriteError

_NO_SPACE_REASONS = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EFBIG: "the file is larger than the system allows",
}
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@contextmanager
def report_disk_full_errors(path: Path) -> Iterator[None]:
    """For a file that grows as work goes on. The system's own error does not say which file it was."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_SPACE_REASONS:
            raise
        raise _make_write_error(path, error) from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Where to make the file or directory that becomes `path` if the block succeeds, and is removed if it fails.

    It has the name of `path`, and does not exist yet. A file replaces a file; a directory replaces only an empty one.
    """
    with ExitStack() as stack:
        try:
            hidden = stack.enter_context(TemporaryDirectory(dir=path.parent, prefix=".partial-"))
        except OSError as error:
            raise _make_write_error(path, error) from error
        partial = Path(hidden) / path.name
        with report_disk_full_errors(path):
            yield partial
            partial.replace(path)


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    """Text is written as UTF-8."""
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode("utf-8", "replace") if isinstance(content, str) else content)


def escape_spreadsheet_cell(text: str) -> str:
    """A CSV cell that a spreadsheet shows as text. It is for names: a negative number must not pass through it."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _make_write_error(path: Path, error: OSError) -> WriteError:
    return WriteError(f"cannot write {path}: {_NO_SPACE_REASONS.get(error.errno or 0, error.strerror)}")
