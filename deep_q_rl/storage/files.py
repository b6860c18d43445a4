"""Atomic writes, read error reporting and versioned JSON headers, shared by all stored files.

`kind` is a file type such as "checkpoint". It appears in messages and in the stored `format` key.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from deep_q_rl.errors import UserError

MAX_JSON_BYTES = 64 * 2**20


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary binary file, which replaces `path` after it is synced to disk."""
    temporary_path = path.with_name(path.name + ".partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def wrap_read_errors(path: Path, kind: str) -> Iterator[None]:
    """Convert any exception raised while parsing `path` to a one-line UserError that names it."""
    if not path.is_file():
        raise UserError(f"there is no {kind} {path}")
    try:
        yield
    except UserError:
        raise
    except PermissionError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        raise UserError(f"{path} is corrupt or is not a deep_q_rl {kind} ({cause})") from error


def make_header(kind: str, version: int) -> dict[str, Any]:
    """Return the `format` and `version` keys that identify a stored file."""
    return {"format": f"deep_q_rl {kind}", "version": version}


def check_header(header: dict[str, Any], kind: str, max_version: int, path: Path) -> None:
    """Raise unless `header` identifies a file of this `kind`, of at most `max_version`."""
    expected_format = make_header(kind, max_version)["format"]
    if header["format"] != expected_format:
        raise ValueError(f"format is {header['format']!r}, expected {expected_format!r}")
    if header["version"] > max_version:
        raise UserError(
            f"{path} has format version {header['version']}, but this release supports up to "
            f"{max_version}: upgrade deep_q_rl to read it"
        )


def load_json(file: IO[bytes], path: Path, **json_kwargs: Any) -> Any:
    """Parse at most MAX_JSON_BYTES from `file`. `path` is only used in the error message."""
    data = file.read(MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise UserError(f"the JSON in {path} exceeds the limit of {MAX_JSON_BYTES >> 20} MB")
    return json.loads(data, **json_kwargs)


def write_json(path: Path, kind: str, version: int, contents: dict[str, Any]) -> None:
    """Atomically write `contents` as JSON, preceded by the header keys."""
    with atomic_write(path) as file:
        file.write(json.dumps(make_header(kind, version) | contents, indent=2).encode() + b"\n")


@contextlib.contextmanager
def open_versioned_json(path: Path, kind: str, max_version: int) -> Iterator[dict[str, Any]]:
    """Yield the contents of a `write_json` file. The body runs inside `wrap_read_errors`."""
    with wrap_read_errors(path, kind):
        with path.open("rb") as file:
            contents = load_json(file, path)
        check_header(contents, kind, max_version, path)
        yield contents
