"""The base class of fits whose data options are `PathOptions`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rootn.core.contrast import ContrastFunction
from rootn.data.times.reading import TimeReading
from rootn.data.times.time_unit import find_step_grid
from rootn.results.fit import Fit


class TimedFit[ModelT = Any, ContrastT: ContrastFunction = Any](Fit[ModelT, ContrastT]):
    """It reads the time of new data and of forecasts as it read that of the fitted data."""

    def _get_reading(self, dt: Any) -> TimeReading | None:
        """Return how the fitted time was read. Its grid applies only to the fitted step."""
        reading = self._time_reading
        return reading and (
            reading if dt == self._source.details["dt"] else replace(reading, grid=None)
        )

    def _get_forecast_reading(self, step: float) -> TimeReading | None:
        """Return the reading whose grid gives the dates of steps of this size."""
        reading = self._time_reading
        if reading and reading.time_unit:
            return replace(reading, grid=find_step_grid(reading, step))
        return self._get_reading(step)

    def _complete_time_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Add the fitted time option, if `options` have none."""
        if any(options.get(name) is not None for name in ("dt", "times", "time_unit")):
            return options
        unit = self._time_reading and self._time_reading.time_unit
        return {**options, **({"time_unit": unit} if unit else {"dt": self._source.details["dt"]})}
