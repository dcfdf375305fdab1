"""Population-based optimisers with one ask/tell interface, independent of ELMs and images."""

from noctule.search.loop import OPTIMIZERS, SearchResult, make_optimizer, minimize
from noctule.search.optimizer import Optimizer

__all__ = ["OPTIMIZERS", "Optimizer", "SearchResult", "make_optimizer", "minimize"]
