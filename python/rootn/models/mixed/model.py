"""The model that a family's constructor returns if it is given `random=`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from rootn.arrays import Floats, Ints, Seed
from rootn.core.contrast import ContrastFunction
from rootn.core.parameters import read_bounds, read_fixed
from rootn.data.design import Design
from rootn.data.sequences import read_sequences
from rootn.data.table import ObservationTable
from rootn.errors import ModelError
from rootn.models.base import Model
from rootn.models.mixed.contrast import GroupedLikelihood
from rootn.models.mixed.fit import MixedFit
from rootn.models.mixed.groups import find_group_column, prepare_input, read_labels
from rootn.models.mixed.search import select_contrast
from rootn.models.mixed.sequences import SequenceLikelihood
from rootn.models.mixed.specification import MixedSpecification, RandomEffects
from rootn.validation import (
    MAX_OUTPUT_SIZE,
    create_generator,
    validate_integer,
    validate_mapping,
    validate_names,
)

_MIXED_TYPE_BY_FAMILY: dict[type, type[MixedModel]] = {}


class AcceptsRandomEffects:
    """The base of a family that has a `MixedModel`. Its constructor lists `random`."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        if not keywords.get("random"):
            return super().__new__(cls)
        given = inspect.signature(cls).bind(*arguments, **keywords).arguments
        family = next(base for base in cls.__mro__ if base in _MIXED_TYPE_BY_FAMILY)
        return _MIXED_TYPE_BY_FAMILY[family](**given)  # type: ignore[return-value]


class MixedModel(Model[MixedFit]):
    """A model with random effects. Create one with its family's option `random`.

    Parameters
    ----------
    random : mapping
        The name of the column of groups, by effect.
    **arguments
        The other arguments of the family's constructor.
    """

    # A subclass sets these, `_fit_type` and `_options_type`.
    _family: ClassVar[type[Model[Any]]]
    _likelihood_type: ClassVar[type[SequenceLikelihood]]
    _specification: MixedSpecification

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._data_kind, _MIXED_TYPE_BY_FAMILY[cls._family] = cls._family._data_kind, cls

    def __init__(self, random: Mapping[str, str], **arguments: Any) -> None:
        self._effects = effects = RandomEffects.from_option(random)
        own_options: dict[str, Any] = {}
        for option, read in (("bounds", read_bounds), ("fixed", read_fixed)):
            given = validate_mapping(option, arguments.get(option))
            own_options[option] = read(
                {name: given.pop(name) for name in effects.parameter_names if name in given}
            )
            arguments[option] = given or None
        self._conditional = conditional = self._family(**self._declare_effects(arguments))
        self._design = conditional._design
        if self._design.is_resolved:
            self._specification = MixedSpecification.declare(
                conditional._specification,
                effects,
                self._likelihood_type,
                conditional._covariate_names,
                **own_options,
            )
        stored = conditional._get_constructor_arguments()
        for option, own in own_options.items():
            stored[option] = {**stored.get(option, {}), **own} or None
        super().__init__(**stored, random=dict.fromkeys(effects.names, effects.group_name))

    def simulate(
        self,
        params: Any,
        n: int | None = None,
        seed: Seed = None,
        *,
        covariates: Any = None,
        lengths: Sequence[int] | None = None,
        **options: Any,
    ) -> Any:
        """Simulate data, with new effects for each group.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values. A table of k rows gives a list of k data sets.
        n : int, optional
            The number of rows. By default, that of the column of groups, or the sum of `lengths`.
        seed : int or numpy.random.Generator, optional
        covariates : DataFrame or mapping, optional
            The column of groups, and each covariate.
        lengths : sequence of int, optional
            The row counts of consecutive sequences. Without a column of groups, each is a group.
        **options
            The other keywords of the family's `simulate`, such as `dt` and `x0`.

        Returns
        -------
        ndarray or DataFrame
            As from the family's `simulate`, with the rows in the order of `covariates`.

        Raises
        ------
        ModelError
            If a parameter is outside its range, or the groups are not given.
        """
        theta, rng = self._space.read_feasible_values(params), create_generator(seed)
        groups, sizes = self._read_groups(n, covariates, lengths, len(np.atleast_2d(theta)))
        if covariates is not None:
            options["covariates"] = covariates
        specification, datasets = self._specification, []
        for row in np.atleast_2d(theta):
            effects = specification.draw_effects(row, int(groups.max()) + 1, rng)
            thetas, simulate = (
                specification.insert_effects(row, effects),
                self._conditional.simulate,
            )
            datasets.append(
                self._likelihood_type.simulate_groups(
                    specification.conditional, simulate, thetas, groups, sizes, rng, options
                )
            )
        return datasets[0] if theta.ndim == 1 else datasets

    def _declare_effects(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the family's arguments, such that each effect is one ordinary parameter."""
        effects = self._effects
        if arguments.get("parameters") is not None:
            declared = [*validate_names("parameters", arguments["parameters"]), *effects.names]
            arguments["parameters"] = [
                name for name in dict.fromkeys(declared) if name not in effects.parameter_names
            ]
        if "design" in inspect.signature(self._family).parameters:
            design = arguments.get("design")
            if design is None or getattr(design, "latent_names", None) != sorted(effects.names):
                arguments["design"] = Design((), sorted(effects.names))
        return arguments

    def _read_groups(
        self, n: int | None, covariates: Any, lengths: Any, dataset_count: int
    ) -> tuple[Ints, Ints | None]:
        """Return the group of each simulated row, and the `lengths` as an array."""
        name = self._effects.group_name
        column = find_group_column(name, None, covariates)
        if column is None and lengths is None:
            raise ModelError(
                f"simulate needs the groups. Give the column {name!r} in covariates=, or their row "
                "counts as lengths=."
            )
        if n is None:
            n = len(column) if lengths is None else int(np.sum(lengths))
        row_count = validate_integer("n", n, maximum=MAX_OUTPUT_SIZE // max(1, dataset_count))
        sequences = read_sequences(lengths, None, row_count)
        groups = (
            sequences.get_codes() if column is None else read_labels(name, column, row_count)[0]
        )
        assert groups is not None
        return groups, None if sequences.offsets is None else np.diff(sequences.offsets)

    def _simulate_datasets(
        self, theta: Floats, n: int, count: int, seed: Seed, **options: Any
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        simulation_names = {"lengths", *inspect.signature(self._family.simulate).parameters}
        fit_names = inspect.signature(self.contrast).parameters
        simulation_options = {
            k: v for k, v in options.items() if k in simulation_names or k not in fit_names
        }
        datasets = self.simulate(np.tile(theta, (count, 1)), n, seed, **simulation_options)
        return datasets, {k: v for k, v in options.items() if k in fit_names}

    @property
    def _covariate_names(self) -> Sequence[str]:
        return (*self._conditional._covariate_names, self._effects.group_name)

    def _create_contrast(self, data: Any, **options: Any) -> ContrastFunction:
        return select_contrast(GroupedLikelihood.from_data(self._specification, data, **options))

    def _create_fittable_contrast(self, data: Any, **options: Any) -> ContrastFunction:
        return self._create_contrast(data, **options)  # its search has validated the data

    def _read_design_rows(self, data: Any, **options: Any) -> ObservationTable:
        given = prepare_input(self._effects.group_name, data, options, self._design.variables)
        return self._conditional._read_design_rows(given.data, **given.options)

    def __repr__(self) -> str:
        return super().__repr__().replace(type(self).__name__, self._family.__name__, 1)
