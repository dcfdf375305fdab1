"""Population optimisers behind one ask/tell interface. They know nothing of ELMs or images."""

from noctule.search.catalogue import OPTIMIZERS, make_optimizer
from noctule.search.loop import SearchResult, minimize
from noctule.search.optimizer import Optimizer

__all__ = ["OPTIMIZERS", "Optimizer", "SearchResult", "make_optimizer", "minimize"]
