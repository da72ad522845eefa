"""Text decoding, output path validation and atomic file replacement."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]
TEMPORARY_PATHS: set[Path] = set()
"""The temporary files being written, for a signal handler that exits without unwinding."""

_DEFAULT_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "cp1252")


def read_text(path: PathLike, *, limit: int) -> str:
    """Return the text of a UTF-8, UTF-16 or Windows-1252 file of at most `limit` bytes."""
    check_file_size(path, limit)
    return decode_text(Path(path).read_bytes(), str(path))


def decode_text(data: bytes, source: str, encoding: str | None = None) -> str:
    """Decode `data` as `encoding`, or else as UTF-8, UTF-16 with a BOM, or Windows-1252.

    Raises:
        ValueError: The bytes are invalid in that encoding. The message names `source`.
    """
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except (UnicodeError, LookupError):
            raise ValueError(f"{source} is not text in {encoding}.") from None
    if not data:
        return ""
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    if decoded.original_encoding not in _DEFAULT_ENCODINGS or (
        decoded.contains_replacement_characters
    ):
        raise ValueError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252.")
    return decoded.unicode_markup or ""


def check_file_size(path: PathLike, limit: int) -> None:
    """Raise ValueError, without reading the file, if it exceeds `limit` bytes."""
    size = Path(path).stat().st_size
    if size > limit:
        raise ValueError(f"{path} holds {size / 1e6:,.0f} MB; the limit is {limit / 1e6:,.0f} MB.")


def check_distinct_paths(outputs: Iterable[PathLike | None], inputs: Iterable[object]) -> None:
    """Raise ValueError if an output is an input file, or lies within an input directory.

    Links and ".." are resolved as `open_atomic_path` resolves them. `inputs` may hold nested
    lists; entries that are not existing paths, such as DataFrames, are ignored.
    """
    outputs = list(outputs)
    for source in inputs:
        if isinstance(source, list | tuple):
            check_distinct_paths(outputs, source)
        elif isinstance(source, str | os.PathLike) and source and os.access(source, os.F_OK):
            for output in filter(None, outputs):
                _check_outside(output, Path(source))


def _check_outside(output: PathLike, source: Path) -> None:
    target = Path(output).resolve()
    if target.exists() and target.samefile(source):
        raise ValueError(f"{output} is also an input. Choose another name for the output.")
    if target.is_relative_to(source.resolve()):
        raise ValueError(f"{output} is inside the input {source}. Write it somewhere else.")


def check_output_directory(directory: PathLike) -> None:
    """Raise ValueError unless `directory` is writable or can be created."""
    resolved = Path(directory).resolve()
    ancestor = next(path for path in (resolved, *resolved.parents) if path.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise ValueError(f"{ancestor} is not a directory that can be written to.")


@contextmanager
def open_atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file that atomically and durably replaces `path` if the block succeeds.

    A replaced file keeps its mode and, where permitted, its owner and group.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file. Give the name of a file to write.")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _create_temporary_file(target) as temporary:
            if target.exists():
                _copy_permissions(target, temporary)
            yield temporary
            _sync_file(temporary)
            temporary.replace(target)
    except OSError as error:
        if error.errno and (error.filename is None or ".draft" in str(error.filename)):
            error.filename = os.fspath(path)
        raise
    _sync_directory(target.parent)


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write several files, replacing none until all are complete. Text is written as UTF-8."""
    with ExitStack() as stack:
        for path, content in contents.items():
            temporary = stack.enter_context(open_atomic_path(path))
            temporary.write_bytes(content.encode() if isinstance(content, str) else content)
            _sync_file(temporary)


@contextmanager
def _create_temporary_file(target: Path) -> Iterator[Path]:
    """Create and lock the first free ".draftN.NAME" beside `target`, and delete it on failure.

    The names are predictable, so a later writer finds the files of a killed process without
    listing the directory. The operating system releases that process's locks.
    """
    for index in count():
        if not _remove_if_unlocked(_get_temporary_path(target, index)) and index >= 3:
            break
    with ExitStack() as stack:
        for index in count():
            temporary = _get_temporary_path(target, index)
            with suppress(FileExistsError):
                file = stack.enter_context(temporary.open("xb"))
                if sys.platform == "win32":  # An open file cannot be renamed there.
                    file.close()
                    break
                with suppress(OSError):  # Some network file systems have no locks.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:  # Another writer may have removed it.
                    break
        TEMPORARY_PATHS.add(temporary)
        stack.callback(TEMPORARY_PATHS.discard, temporary)
        try:
            yield temporary
        except BaseException:
            with suppress(OSError):
                temporary.unlink()
            raise


def _get_temporary_path(target: Path, index: int) -> Path:
    return target.with_name(f".draft{index}.{target.name}")


def _remove_if_unlocked(temporary: Path) -> bool:
    """Delete a temporary file that no process has locked. Return whether the file existed."""
    if not temporary.is_file():
        return False
    if sys.platform != "win32":
        with suppress(OSError), temporary.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(file.fileno()), temporary.stat()):
                temporary.unlink()
    return True


def _copy_permissions(source: Path, destination: Path) -> None:
    status = source.stat()
    if sys.platform != "win32":
        # Only root may change the owner, but any member of the group may set the group.
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(destination, owner, group)
    destination.chmod(stat.S_IMODE(status.st_mode))


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _sync_directory(directory: Path) -> None:
    """Make a rename durable, where the platform and file system can sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
