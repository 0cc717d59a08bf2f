"""The specification: everything about a model that does not depend on data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rootn.arrays import Floats
from rootn.core.estimate import Estimates
from rootn.core.parameters import ParameterSpace
from rootn.errors import format_list
from rootn.immutable import Immutable
from rootn.serialization import Configurable


@dataclass(frozen=True, eq=False)
class Specification(Immutable, ABC):
    """An immutable value that contrasts, decoders, checks and fits receive in place of the model.

    Attributes
    ----------
    name : str
        The model's name in messages.
    space : ParameterSpace
        The free parameters.
    """

    name: str
    space: ParameterSpace

    @abstractmethod
    def format_equations(self) -> list[str]:
        """Return the lines that show the model in a summary."""

    def get_variables(self) -> Mapping[str, Sequence[str]]:
        """Return the names in the formulas that are not parameters, by role."""
        return {}

    def describe_symbol_roles(self) -> str:
        """Return a sentence that gives the role of each name in the formulas, or ""."""
        fixed = [f"{name} = {value:g}" for name, value in self.space.fixed.items()]
        roles = {**self.get_variables(), "parameters": self.space.names, "fixed": fixed}
        parts = [f"{role} {format_list(names)}" for role, names in roles.items() if names]
        return f"Names were read as: {'; '.join(parts)}."

    def align_labels(self, estimates: Estimates, reference: Floats) -> Estimates:
        """Replace each estimate by the equivalent point that is nearest to `reference`."""
        return estimates

    def get_null_values(self) -> Mapping[str, float]:
        """Return the value that some parameters have in any model that omits them."""
        return {}

    def find_angles(self) -> Sequence[str]:
        """Return the parameters in which the model has period 2π."""
        return ()

    @property
    def hidden_state_count(self) -> int:
        """The number of values of a hidden discrete state; 1 if there is none."""
        return 1

    @property
    def is_large(self) -> bool:
        """Whether the model is fitted without a dense Hessian; see `core/large.py`."""
        return False

    @property
    def has_jumps(self) -> bool:
        """Whether there is a jump process, whose sizes have parameters of their own."""
        return False


class CallableSpecification(Specification):
    """The specification of a user's function, of which only the parameters are known."""

    def __init__(self, space: ParameterSpace) -> None:
        super().__init__("a function", space)

    def format_equations(self) -> list[str]:
        return []

    def describe_symbol_roles(self) -> str:
        return ""


class BaseModel[SpecificationT](Configurable):
    """A user's constructor arguments, with the specification that they compile to.

    A saved fit stores the arguments, and gets its specification from the rebuilt model.
    """

    _specification: SpecificationT
