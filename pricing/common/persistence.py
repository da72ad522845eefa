"""Versioned state of savable objects, as plain data or as a JSON file with a checksum."""

import hashlib
import json
import math
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from pricing.common.files import PathLike, read_text, write_files

FORMAT = 2
MAX_FILE_BYTES = 1_000_000_000
_HEADER_KEYS = ("kind", "format", "checksum")


class SaveConflictError(ValueError):
    """The file has changed since this object loaded or saved it, so saving would lose data."""


class Persistent(ABC):
    """An object that converts to and from JSON-compatible data, and so can be saved."""

    _KIND: ClassVar[str]
    """The class name that a saved state records."""

    def to_state(self) -> dict[str, Any]:
        """Return the complete state as JSON-compatible data, to store anywhere.

        Raises:
            ValueError: The policy is user-defined, which data cannot represent.
        """
        return {"kind": self._KIND, "format": FORMAT, **_encode_non_finite(self._export_content())}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Return an object that continues exactly as the one whose `to_state` gave `state`.

        Raises:
            ValueError: `state` is damaged, of another class, or from a newer release.
        """
        cls._check_header(state, "state")
        return cls._restore_state(state, "state")

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the complete state to the JSON file `path`. A failure leaves the old file intact.

        Args:
            path: The file to write.
            overwrite: Replace the file even if that discards what another process saved.

        Raises:
            SaveConflictError: The file has changed since this object last loaded or saved it.
            ValueError: The policy is user-defined, which a file cannot represent.
            OSError: The file cannot be written.
        """
        target = Path(path).resolve()
        with _lock_directory(target.parent):
            expected = None if overwrite else self._file_checksums.get(target)
            if expected and target.is_file() and not _has_checksum(target, expected):
                raise SaveConflictError(
                    f"{path} has changed since this {self._KIND} last loaded or saved it: another "
                    "process or object has saved to it. Load it again and repeat your calls, save "
                    "to another path, or pass overwrite=True to discard that change."
                )
            state = self.to_state()
            checksum = _compute_checksum(state)
            header = {"kind": self._KIND, "format": FORMAT, "checksum": checksum}
            write_files({Path(path): json.dumps(header | state, allow_nan=False) + "\n"})
            self._file_checksums[target] = checksum

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Return an object that continues exactly as the one that was saved to `path`.

        Raises:
            ValueError: The file is damaged, edited, of another class, or from a newer release.
            OSError: The file cannot be read.
        """
        try:
            state = json.loads(read_text(path, limit=MAX_FILE_BYTES))
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"{path} is damaged: it is not complete JSON ({error}).") from None
        cls._check_header(state, path)
        if state.get("checksum") != _compute_checksum(state):
            raise ValueError(f"{path} is damaged or was edited: its checksum does not match.")
        loaded = cls._restore_state(state, path)
        loaded._file_checksums[Path(path).resolve()] = state["checksum"]
        return loaded

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._export_content(allow_objects=True), FORMAT
        return self._restore_content, arguments, {"_file_checksums": dict(self._file_checksums)}

    @cached_property
    def _file_checksums(self) -> dict[Path, str]:
        """The checksum of each file when this object last loaded or saved it."""
        return {}

    @abstractmethod
    def _export_content(self, allow_objects: bool = False) -> dict[str, Any]:
        """Return the state without its header. `allow_objects` keeps the policy as an object."""

    @classmethod
    @abstractmethod
    def _restore_content(cls, content: dict[str, Any], version: int) -> Self:
        """Validate `content`, which is in the format `version`, and build an object from it."""

    @classmethod
    def _check_header(cls, state: Any, source: object) -> None:
        if not isinstance(state, Mapping) or not {"kind", "format"} <= state.keys():
            raise ValueError(
                f"{source} is damaged, or is not a saved {cls._KIND}: it has no kind and format."
            )
        kind, version = state["kind"], state["format"]
        if isinstance(version, int | float) and version > FORMAT:
            raise ValueError(
                f"{source} has format {version}, from a newer release; this one reads up to "
                f"format {FORMAT}. Upgrade polytope-pricing."
            )
        if version not in range(1, FORMAT + 1):
            raise ValueError(f"{source} is damaged: {version!r:.40} is not a format number.")
        if kind != cls._KIND:
            raise ValueError(f"{source} holds a saved {kind!s:.40}, which {cls._KIND} cannot load.")

    @classmethod
    def _restore_state(cls, state: Mapping[str, Any], source: object) -> Self:
        from pydantic import ValidationError

        try:
            return cls._restore_content(_remove_header(state), int(state["format"]))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except KeyError as error:
            cause = f"the key {error} is missing"
        except (IndexError, TypeError, ValueError, OverflowError) as error:
            cause = str(error).rstrip(".")
        raise ValueError(f"{source} is damaged: {cause}.")


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other threads and processes. The operating system unlocks if the holder dies."""
    directory.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":  # Windows cannot lock a directory, so it needs a lock file.
        from filelock import FileLock

        with FileLock(directory / ".pricing.lock"):
            yield
    else:
        import fcntl

        descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
            os.close(descriptor)


def _has_checksum(path: Path, checksum: str) -> bool:
    field = f'"{checksum}"'
    with path.open("rb") as file:
        is_in_header = field.encode() in file.read(200)
    # Another JSON tool may have reordered the keys or changed the encoding.
    return is_in_header or field in read_text(path, limit=MAX_FILE_BYTES)


def _remove_header(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key not in _HEADER_KEYS}


def _encode_non_finite(value: Any) -> Any:
    """Replace infinity and NaN, which JSON lacks, with the strings that `float` parses."""
    if isinstance(value, Mapping):
        return {key: _encode_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value if _are_finite_numbers(value) else map(_encode_non_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _compute_checksum(state: Mapping[str, Any]) -> str:
    canonical = json.dumps(_canonicalize_value(_remove_header(state)), sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]


def _canonicalize_value(value: Any) -> Any:
    """Map equal values to one form, because another JSON tool may write 1.0 as 1."""
    if isinstance(value, Mapping):
        return {str(key): _canonicalize_value(item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value + 0.0 if _are_finite_numbers([value]) else value
    if _are_finite_numbers(value):
        return hashlib.sha256((np.array(value, float) + 0.0).astype("<f8").data).hexdigest()
    return [_canonicalize_value(item) for item in value]


def _are_finite_numbers(values: Sequence[Any]) -> bool:
    try:
        return math.isfinite(sum(values, 0.0))
    except (TypeError, OverflowError):
        return False
