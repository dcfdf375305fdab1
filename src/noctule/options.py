"""The options of every command."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to read data that does not use the usual headings."""

    path_column: str | None = None
    label_column: str | None = None
    mask_column: str | None = None
    patient_column: str | None = None
    split_column: str | None = None
    patient_pattern: str | None = None
    encoding: str | None = None

    def heading(self, role: str) -> str | None:
        """The heading that the user gave for a role such as "path", if any."""
        return getattr(self, f"{role}_column", None)
