"""The factors of a design formula's terms, as trees of columns, arithmetic and transforms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rootn.formula import Expr


@dataclass(frozen=True)
class Column:
    """A column of the user's data."""

    text: str  # its name


@dataclass(frozen=True)
class LevelTest:
    """``column == "level"``, as 1 or 0."""

    text: str
    column: Column
    level: str


@dataclass(frozen=True)
class Arithmetic:
    """An ordinary formula, with a factor for each of its names."""

    text: str
    expr: Expr
    operands: Mapping[str, Factor]


@dataclass(frozen=True)
class Call:
    """A function from a fixed list, with literal arguments. It has no operand if it is a coding."""

    text: str
    function: str
    operand: Factor | None
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)


type Factor = Column | LevelTest | Arithmetic | Call


def walk_factor(factor: Factor | None) -> Iterator[Factor]:
    """Yield `factor` and all the factors within it."""
    if factor is not None:
        yield factor
    match factor:
        case LevelTest(column=operand) | Call(operand=operand):
            yield from walk_factor(operand)
        case Arithmetic(operands=operands):
            for inner in operands.values():
                yield from walk_factor(inner)


def is_call(factor: Factor, function: str) -> bool:
    return isinstance(factor, Call) and factor.function == function
