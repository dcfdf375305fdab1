"""The pictures of a `predict` report, which stays small however many scans there are."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from noctule.foundation.errors import count
from noctule.foundation.types import Array
from noctule.reporting.blocks import Block, Gallery, Picture, Table, Text, jpeg, short_path

PICTURE_BYTES, ROW_BYTES = 7_000_000, 2_000_000  # so that the page is within 10 MB
BYTES_A_PIXEL = 0.6  # of a noisy JPEG in base64
SIDES = (48, 224)
MARKUP_BYTES = 100
ESCAPED = 7  # a byte of text may take five in HTML, and a table is also there as CSV


class ContactSheet:
    """Collects each scan's result. Pictures shrink with the `total`, and then become rows."""

    def __init__(self, total: int) -> None:
        self.side = int(np.clip(math.sqrt(PICTURE_BYTES / total / BYTES_A_PIXEL), *SIDES))
        self.pictures: list[Picture] = []
        self.rows: list[list[str]] = []
        self.picture_bytes = self.row_bytes = self.left_out = 0

    def add(self, path: str, caption: str, pixels: Array | None) -> None:
        path = short_path(path)
        text = f"{path}{caption}"
        size = MARKUP_BYTES + 3 * len(text.encode(errors="replace"))
        size += ESCAPED * sum(map(text.count, "<>&'\""))
        if pixels is not None and self.picture_bytes < PICTURE_BYTES:
            small = Image.fromarray(pixels).resize((self.side,) * 2, Image.Resampling.BILINEAR)
            self.pictures.append(Picture(jpeg(np.asarray(small)), caption, path))
            self.picture_bytes += len(self.pictures[-1].jpeg) + size
        elif self.row_bytes < ROW_BYTES:
            self.rows.append([path, caption])
            self.row_bytes += size
        else:
            self.left_out += 1

    def blocks(self) -> Iterator[Block]:
        if self.pictures:
            yield Gallery("Each scan", self.pictures, "Of a volume, only one slice is shown.")
        if self.rows:
            yield Table("Scans without a picture", ["Scan", "Result"], self.rows)
        if self.left_out:
            yield Text(f"predictions.csv also has the other {count(self.left_out, 'scan')}.")
