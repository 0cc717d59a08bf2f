"""The base class of the fits of hidden Markov chains with random effects."""

from collections.abc import Mapping
from typing import Any, ClassVar

from rootn.arrays import Floats
from rootn.models.mixed.fit import MixedFit


class MixedMarkovFit(MixedFit):
    """Its decoders use the effects of each group, given all of that group's rows."""

    _decoder_type: ClassVar[type]

    def smooth(self, y: Any = None, *, group: Any = None, **options: Any) -> Any:
        """Compute the states' probabilities at each row, given all rows of its group.

        Parameters
        ----------
        y : array_like, Series or DataFrame, optional
            The data of new groups. By default, the fitted data.
        group : label, optional
            One of the groups. By default, all.
        **options
            The model's data options.

        Returns
        -------
        ndarray or DataFrame
            Of shape (T, N). It is averaged over the group's effects.
        """
        return self._decode("smoothed", y, group, options)

    def filter(self, y: Any = None, *, group: Any = None, **options: Any) -> Any:
        """Compute the states' probabilities at each row, given the rows up to and including it.

        Parameters
        ----------
        y : array_like, Series or DataFrame, optional
            The data of new groups. By default, the fitted data.
        group : label, optional
            One of the groups. By default, all.
        **options
            The model's data options.

        Returns
        -------
        ndarray or DataFrame
            Of shape (T, N). It is averaged over the effects, on which later rows bear too.
        """
        return self._decode("filtered", y, group, options)

    def viterbi(self, y: Any = None, *, group: Any = None, **options: Any) -> Any:
        """Find the most likely path of states, given the most likely effects of each group.

        Parameters
        ----------
        y : array_like, Series or DataFrame, optional
            The data of new groups. By default, the fitted data.
        group : label, optional
            One of the groups. By default, all.
        **options
            The model's data options.

        Returns
        -------
        ndarray or Series
            The state at each row.
        """
        return self._decode("viterbi", y, group, options)

    def _decode(self, kind: str, data: Any, group: Any, options: Mapping[str, Any]) -> Any:
        """Return the "filtered" or "smoothed" probabilities, or the "viterbi" path."""

        def decode(contrast: Any, theta: Floats) -> Any:
            decoder = self._decoder_type(contrast.specification, contrast.data, theta)
            if kind == "viterbi":
                return decoder.find_viterbi_path()
            return decoder.compute_state_probabilities(kind)

        return self._label_states(
            *self._map_sequences(decode, data, group, options, is_averaged=kind != "viterbi")
        )

    def _label_states(self, contrast: Any, values: Any) -> Any:
        """Label a path or a table of probabilities, in the order of the rows of `contrast`."""
        return contrast.data.rows.label_output(values)
