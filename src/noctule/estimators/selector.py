"""Swarm feature selection as a scikit-learn transformer."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from noctule.elm.kernels import Kernel, select_features
from noctule.elm.preprocessing import fit_scaling, standardise
from noctule.estimators.base import ForClasses, searcher_of, seed_of
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import choose_hardware
from noctule.foundation.types import Array


@dataclass(eq=False, repr=False)
class SwarmFeatureSelector(SelectorMixin, ForClasses):  # type: ignore[misc]
    """Select the features that give a kernel ELM the lowest leave-one-group-out error.

    Args:
        penalty: the factor on the share of features kept, which is added to the error.
        share: the exact share of the features to keep, or None to let the search decide.
    """

    optimizer: str = "de"
    _: KW_ONLY
    population: int = 20
    max_evaluations: int = 400
    kernel: str = "rbf"
    penalty: float = 0.02
    share: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Run the search. `support_` then marks the features kept, and `search_` has the result."""
        if self.share is not None and not 0 < self.share <= 1:
            raise InputError(f"share is {self.share}; it must be in (0, 1], or None.")
        device = choose_hardware(self.device).device
        features, _, targets = self._class_samples(X, y, sample_weight, groups, device)
        features = standardise(fit_scaling(features, targets.weights), features)
        kept, self.search_ = select_features(
            features,
            targets,
            Kernel(self.kernel),
            searcher_of(self, seed_of(self.random_state)),
            self.penalty,
            self.share,
        )
        self.support_: Array = kept.cpu().numpy()
        return self

    def _get_support_mask(self) -> Array:
        check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
