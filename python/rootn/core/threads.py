"""The number of threads that the kernels use."""

from rootn._native import parallel
from rootn.validation import validate_integer

MAX_THREADS = 4096  # more than any machine has, so a larger count is a mistake


def set_threads(count: int | None) -> None:
    """Set the number of threads that the kernels use. No result depends on it.

    Parameters
    ----------
    count : int or None
        The number of threads. None restores the default: OMP_NUM_THREADS if it is set, and
        otherwise the number of usable CPUs.

    Raises
    ------
    ModelError
        If `count` is not an integer from 1 to 4,096.
    """
    parallel.set_threads(
        0 if count is None else validate_integer("count", count, maximum=MAX_THREADS)
    )
