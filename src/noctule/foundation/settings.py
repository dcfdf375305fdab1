"""Frozen, validated settings whose errors a user can act on."""

import re
from collections import defaultdict
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from noctule.foundation.errors import error_list

# pydantic reports a setting that may be a number or a word once for each, under these names.
UNION_MEMBER = re.compile(r"\.(constrained-\w+|bool|float|literal\[.*\])$")


class Settings(BaseModel):
    """A group of a recipe's settings, which is one table in its TOML file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, /, **values: Any) -> Self:
        """Build the settings from `values`, or raise one error that lists every invalid value."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            reasons = defaultdict(list)
            for fault in error.errors():
                if fault["type"] == "too_short" and fault["input"]:
                    continue  # pydantic counts only the valid items, and reports the others too
                name = UNION_MEMBER.sub("", ".".join(map(str, fault["loc"])))
                reason = fault["msg"].removeprefix("Value error, ").replace("Input sh", "it sh")
                is_group = isinstance(fault["input"], dict)
                given = (name or "Together") if is_group else f"{name} = {fault['input']!r}"
                reasons[given].append(reason)
            faults = (f"{given}: {', or '.join(each)}" for given, each in reasons.items())
            raise error_list("These settings are not valid:", faults) from None
