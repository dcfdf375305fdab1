"""Noctule: from a few hundred labelled scans to a validated model and a report.

For research, not diagnosis. Names load on first use, so importing this package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from noctule.foundation.version import VERSION

if TYPE_CHECKING:
    from noctule.api.check import check
    from noctule.api.compare import compare
    from noctule.api.demo import demo
    from noctule.api.evaluate import evaluate
    from noctule.api.export import export
    from noctule.api.predict import predict
    from noctule.api.report import report
    from noctule.api.train import train
    from noctule.estimators.classifiers import (
        ELMClassifier,
        KernelELMClassifier,
        SwarmELMClassifier,
        TunedKernelELMClassifier,
    )
    from noctule.estimators.selector import SwarmFeatureSelector
    from noctule.foundation.errors import InputError
    from noctule.runs.model import Model, load
    from noctule.scans.reading import read_scan
    from noctule.scans.scan import Scan
    from noctule.search.loop import minimize

__version__ = VERSION
__all__ = [
    "ELMClassifier",
    "InputError",
    "KernelELMClassifier",
    "Model",
    "Scan",
    "SwarmELMClassifier",
    "SwarmFeatureSelector",
    "TunedKernelELMClassifier",
    "check",
    "compare",
    "demo",
    "evaluate",
    "export",
    "load",
    "minimize",
    "predict",
    "read_scan",
    "report",
    "train",
]

# Every other name is a command, in a module of its own under `api`.
_MODULES = {
    "estimators.classifiers": (
        "ELMClassifier SwarmELMClassifier KernelELMClassifier TunedKernelELMClassifier"
    ),
    "estimators.selector": "SwarmFeatureSelector",
    "foundation.errors": "InputError",
    "runs.model": "Model load",
    "scans.reading": "read_scan",
    "scans.scan": "Scan",
    "search.loop": "minimize",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = next(
        (each for each, names in _MODULES.items() if name in names.split()), f"api.{name}"
    )
    return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return __all__
