"""Reads and writes saved-fit files: versioned JSON with a checksum."""

import hashlib
import json
import os
import stat
from contextlib import suppress
from functools import partial
from typing import Any

from rootn.errors import DataError
from rootn.serialization.base import Serializable
from rootn.serialization.codec import TypeLookup, decode_value, encode_value
from rootn.serialization.migrations import FORMAT_VERSION

FORMAT = "rootn.fit"
_DECODING_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


def write_fit_file(fit: Serializable, path: str | os.PathLike[str]) -> None:
    """Save a fit in the current format version."""
    encoded = encode_value(fit)
    checksum = compute_checksum(encoded)
    document = {"format": FORMAT, "version": FORMAT_VERSION, "sha256": checksum, "fit": encoded}
    write_atomically(path, json.dumps(document, allow_nan=False, indent=1).encode())


def read_fit_file(path: str | os.PathLike[str], find_type: TypeLookup) -> Any:
    """Load a fit of any format version. `find_type` returns the registered type of a tag."""
    with open(os.path.expanduser(path), "rb") as file:
        content = file.read()
    try:
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if (version := document["version"]) in range(1, FORMAT_VERSION + 1):
            if document["sha256"] != compute_checksum(document["fit"]):
                raise ValueError("its content does not match its checksum")
            return decode_value(document["fit"], int(version), find_type)
    except _DECODING_ERRORS as error:
        raise DataError(f"{path} is not a saved rootn fit, or is damaged: {error!r}.") from error
    raise DataError(
        f"{path} has format version {version!r}, and this rootn reads versions 1 to "
        f"{FORMAT_VERSION}. Upgrade rootn."
    )


def compute_checksum(encoded: Any) -> str:
    """Hash a JSON value, independently of its spacing and the order of its keys."""
    return hashlib.sha256(json.dumps(encoded, sort_keys=True).encode()).hexdigest()


def write_atomically(path: str | os.PathLike[str], content: bytes, overwrite: bool = True) -> None:
    """Write a file. If that fails, the previous content stays.

    An existing file keeps its permissions. A pipe or a device is written to, and not replaced.
    Without `overwrite`, a file that exists, or that another process creates meanwhile, is kept.
    """
    expanded_path = os.path.expanduser(path)
    try:
        previous = os.stat(expanded_path) if os.path.exists(expanded_path) else None
        if previous is None or stat.S_ISREG(previous.st_mode):
            _replace_file(os.path.realpath(expanded_path), content, previous, overwrite)
        else:
            with open(expanded_path, "wb") as file:
                file.write(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace_file(
    path: str, content: bytes, previous: os.stat_result | None, overwrite: bool
) -> None:
    import shutil  # slow to import, and not needed for fitting

    temporary_path = os.path.join(os.path.dirname(path), f".{os.urandom(16).hex()}.tmp")
    # The replacement of a file is private until it has that file's owner and permissions.
    opener = partial(os.open, mode=0o666 if previous is None else 0o600)
    try:
        with open(temporary_path, "xb", opener=opener) as file:
            if previous is not None:
                for user, group in (-1, previous.st_gid), (previous.st_uid, -1):
                    with suppress(OSError):  # such as a change of owner without the privilege
                        os.fchown(file.fileno(), user, group)
                shutil.copystat(path, temporary_path)  # the mode, and any access control list
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not overwrite:
            with suppress(OSError):  # the file exists, or the file system has no hard links
                os.link(temporary_path, path)
        if overwrite or not os.path.exists(path):
            os.replace(temporary_path, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary_path)
