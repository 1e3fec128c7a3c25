"""An output directory in which only a command's own results are replaced, and only with `overwrite`."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from static_ros.errors import InputError
from static_ros.files import report_disk_full_errors, write_atomically

_OTHER_DIRECTORY_HINT = "Give another {out}."


class ResultDirectory:
    """Validates on construction, but changes nothing before `prepare_directory`, so that a failed start loses nothing.

    A hidden manifest lists everything that `command` wrote. `names` are this run's top-level entries; those of
    directories end with a slash. Each file inside those must come from `register_file`.
    """

    def __init__(
        self, path: Path, command: str, names: Collection[str], overwrite: bool, inputs: Iterable[Path | None] = ()
    ) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, not a directory for results.")
        self.path, self._command, self._names = path, command, names
        self._manifest = path / f".static-ros-{command}"
        lines = self._manifest.read_bytes().split() if self._manifest.is_file() else []
        self._previous_entries = {
            name for line in lines if self._is_inside(name := os.fsdecode(unquote_to_bytes(line)))
        }
        for name in names:
            self.reject_unlisted(name)
        if self._previous_entries and not overwrite:
            raise InputError(f"{path} holds earlier results.", "Give another {out}, or {overwrite} to replace them.")
        paths_to_delete = {path.resolve() / name for name in self._previous_entries}
        for source in filter(None, inputs):
            if source.resolve() in paths_to_delete:
                raise InputError(
                    f"replacing the earlier results would delete the input {source}.", _OTHER_DIRECTORY_HINT
                )

    def reject_unlisted(self, name: str) -> None:
        if os.path.lexists(self.path / name) and name not in self._previous_entries:
            raise InputError(
                f"{self.path / name} exists, and is not on the list of what `static-ros {self._command}` wrote.",
                "Move it away, or give another {out}.",
            )

    def prepare_directory(self) -> Path:
        kept = []
        for name in sorted(self._previous_entries, reverse=True):  # a directory's files come before it
            entry = self.path / name
            if not entry.is_dir():
                entry.unlink()
            elif any(entry.iterdir()):
                kept.append(name)
            else:
                entry.rmdir()
        self._previous_entries = set()
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self._manifest, "".join(map(_encode_manifest_line, dict.fromkeys([*self._names, *kept]))))
        return self.path

    def register_file(self, name: str) -> Path:
        """The path for one more result, which is listed before it is written so that no crash can orphan it."""
        self.reject_unlisted(name)
        with report_disk_full_errors(self.path / name), self._manifest.open("a", encoding="ascii") as manifest:
            manifest.write(_encode_manifest_line(name))
        return self.path / name

    def _is_inside(self, name: str) -> bool:
        """Whether the entry exists, has the listed type, and is inside the directory without a symbolic link."""
        entry = self.path.resolve() / name
        is_same_kind = entry.is_dir() if name.endswith("/") else entry.is_file()
        return is_same_kind and entry.resolve() == entry and self.path.resolve() in entry.parents


def _encode_manifest_line(name: str) -> str:
    return quote(os.fsencode(name)) + "\n"
