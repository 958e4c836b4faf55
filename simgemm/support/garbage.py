"""Python's collector of cycles, which by default takes a fifth of a short run and finds next to nothing."""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def collect_rarely() -> None:
    """For a process of simgemm's own. Nor does it then take all its modules apart when it ends."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
