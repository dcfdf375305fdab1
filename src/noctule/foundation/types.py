"""Names for the types that several layers use."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:  # loading NumPy would slow down `noctule --help`
    Array = Any

PathLike = str | os.PathLike[str]
Row = dict[str, Any]
"""One row of a table, or one JSON object."""
