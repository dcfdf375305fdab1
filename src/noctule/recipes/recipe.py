"""What every recipe provides."""

from abc import abstractmethod
from typing import ClassVar, Literal

import tomli_w

from noctule.foundation.settings import Settings
from noctule.networks.runtime import Runtime


class Recipe(Settings):
    """A method's settings. `recipe` is the built-in's name and `method` its module."""

    recipe: str
    method: str
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    citations: ClassVar[tuple[str, ...]] = ()
    spreads_own_work: ClassVar[bool] = False  # sends its own tasks to a cluster, not whole folds

    def find_weights(self, runtime: Runtime) -> None:
        """Find the pretrained weights that training needs now, before the long work."""

    def toml(self) -> str:
        """Every setting, in a form that `--recipe` takes."""
        return tomli_w.dumps(self.model_dump(mode="json", exclude_unset=True))

    @abstractmethod
    def summary(self) -> str:
        """The method with these settings, in sentences for a paper."""
