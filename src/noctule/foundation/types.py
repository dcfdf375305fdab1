"""Names for the types that several layers use."""

import os
from typing import Any, TypeVar

from numpy.typing import NDArray

Array = NDArray[Any]
PathLike = str | os.PathLike[str]
Row = dict[str, Any]
"""One row of a table, or one JSON object."""

Item = TypeVar("Item")
Result = TypeVar("Result")
