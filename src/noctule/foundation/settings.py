"""Frozen, validated settings whose errors a user can act on."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from noctule.foundation.errors import error_list


class Settings(BaseModel):
    """A group of a recipe's settings, which is one table in its TOML file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, /, **values: Any) -> Self:
        """Build the settings from `values`, or raise one error that lists every invalid value."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, fault['loc']))} = {fault['input']!r}: "
                + fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
                for fault in error.errors()
            )
            raise error_list("These settings are not valid:", faults) from None
