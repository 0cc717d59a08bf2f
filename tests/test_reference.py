"""Every public name is in the API reference, with a numpydoc docstring that fits its signature."""

import inspect
import pkgutil
import re
from functools import cached_property
from pathlib import Path
from typing import NoReturn, is_typeddict

import pytest

import rootn as rn

REFERENCE = Path(__file__).parent.parent / "docs/reference.md"
# The constructors of base classes and results are internal, and the reference hides them.
DIRECTIVE = re.compile(r"^::: (\S+)\n(.*merge_init_into_class: false)?", re.MULTILINE)
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)


def find_entries():
    """Yield each class or function of the reference, and whether users call it."""
    for path, hides_constructor in DIRECTIVE.findall(REFERENCE.read_text("utf-8")):
        entry = pkgutil.resolve_name(path)
        if inspect.ismodule(entry):
            yield from ((getattr(entry, name), True) for name in entry.__all__)
        else:
            yield entry, not hides_constructor


def find_public_members(cls):
    """Yield the methods and properties that rootn defines, inherited ones included."""
    for name, member in inspect.getmembers(cls):
        function = member.fget if isinstance(member, property) else member
        function = member.func if isinstance(member, cached_property) else function
        is_public = not name.startswith("_") or name == "__call__"
        module = getattr(function, "__module__", None) or ""
        if is_public and inspect.isroutine(function) and module.startswith("rootn."):
            yield name, member


def find_problems(entry, is_called=True):
    """Yield each way in which the docstring of `entry` is incomplete."""
    docstring = entry.__doc__ if inspect.isclass(entry) else inspect.getdoc(entry)
    if not docstring:
        yield "it has no docstring"
        return
    if not (is_called and callable(entry)) or inspect.isabstract(entry):
        return
    if inspect.isclass(entry) and (issubclass(entry, Exception) or is_typeddict(entry)):
        return  # they have no signature; data options are checked in the methods that take them
    _, *parts = SECTION.split(docstring)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    headings = re.findall(r"^(\S.*?)(?: :.*)?$", sections.get("Parameters", ""), re.MULTILINE)
    documented = [name.lstrip("*") for heading in headings for name in heading.split(", ")]
    signature = inspect.signature(entry)
    if signature.return_annotation is NoReturn:  # an override that refuses any arguments
        return
    expected = [name for name in signature.parameters if name != "self"]
    if sorted(documented) != sorted(expected):
        yield f"Parameters has {documented}, but the signature has {expected}"
    has_result = inspect.isroutine(entry) and signature.return_annotation is not None
    if has_result and "Returns" not in sections:
        yield "it has no Returns section"


ENTRIES = dict(find_entries())


def test_reference_lists_every_public_name():
    names = set(rn.__all__) - {"dist", "loss"}
    assert {name for name in names if getattr(rn, name) not in ENTRIES} == set()


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.__name__)
def test_docstrings_match_the_signatures(entry):
    problems = list(find_problems(entry, ENTRIES[entry]))
    for name, member in find_public_members(entry) if inspect.isclass(entry) else ():
        problems += [f"{name}: {problem}" for problem in find_problems(member)]
    assert problems == []


@pytest.mark.parametrize(
    ("docstring", "problem_count"),
    [
        ("Add.\n\nParameters\n----------\na, b : int\n    Terms.\n\nReturns\n-------\nint", 0),
        ("Add.\n\nParameters\n----------\na : int\n    b : int\n\nReturns\n-------\nint", 1),
        ("Add.\n\nParameters\n----------\na, b, c : int\n\nReturns\n-------\nint", 1),
        ("Add.\n\nParameters\n----------\na, b : int", 1),
        ("Add a and b.", 2),
        (None, 1),
    ],
)
def test_incomplete_docstring_is_detected(docstring, problem_count):
    def add(a, b) -> int:
        return a + b

    add.__doc__ = docstring
    assert len(list(find_problems(add))) == problem_count
