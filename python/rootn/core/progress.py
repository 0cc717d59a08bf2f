"""A progress bar that appears only if a call is slow."""

import time
from typing import Any, Self

DELAY_SECONDS = 2.0  # a faster call shows no bar and does not import tqdm


class Progress:
    """Call it with the completed fraction. It prints only to a terminal or a notebook.

    Without `has_fraction`, as for a search of unknown length, it shows the elapsed time.
    """

    def __init__(self, description: str, has_fraction: bool = True) -> None:
        self._description, self._has_fraction = description, has_fraction
        self._start_time = time.monotonic()
        self._bar: Any = None

    def __call__(self, fraction: float) -> None:
        if self._bar is None and time.monotonic() - self._start_time > DELAY_SECONDS:
            from tqdm.auto import tqdm

            bar_format = "{l_bar}{bar}| {remaining} left" if self._has_fraction else "{desc}"
            self._bar = tqdm(
                desc=self._description,
                total=1,
                initial=fraction,
                bar_format=bar_format,
                leave=False,
                disable=None,
            )
        if self._bar is not None:
            if not self._has_fraction:
                seconds = time.monotonic() - self._start_time
                self._bar.set_description_str(f"{self._description}: {seconds:.0f} s")
            self._bar.update(fraction - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
