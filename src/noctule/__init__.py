"""Noctule: from a few hundred labelled scans to a validated model and a report.

For research, not diagnosis. Names load on first use, so importing this package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from noctule.foundation.version import VERSION

if TYPE_CHECKING:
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
    from noctule.workflows.checking import check
    from noctule.workflows.comparing import compare
    from noctule.workflows.demonstrating import demo
    from noctule.workflows.evaluating import evaluate
    from noctule.workflows.exporting import export
    from noctule.workflows.predicting import predict
    from noctule.workflows.training import train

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
    "train",
]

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
    "workflows.checking": "check",
    "workflows.comparing": "compare",
    "workflows.demonstrating": "demo",
    "workflows.evaluating": "evaluate",
    "workflows.exporting": "export",
    "workflows.predicting": "predict",
    "workflows.training": "train",
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
