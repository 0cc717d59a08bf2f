"""The saved-fit format: a registry of stable tags, a JSON codec, and migrations."""

from rootn.serialization.base import Configurable, Serializable
from rootn.serialization.files import read_fit_file, write_atomically, write_fit_file
from rootn.serialization.registry import register

__all__ = [
    "Configurable",
    "Serializable",
    "read_fit_file",
    "register",
    "write_atomically",
    "write_fit_file",
]
