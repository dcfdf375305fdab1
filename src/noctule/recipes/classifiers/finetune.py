"""The usual way, and our peer: a pretrained network trained end to end."""

from torch import nn

from noctule.foundation.checkpoint import State
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Training
from noctule.recipes.classifiers.base import Fit, Scorer
from noctule.recipes.classifiers.end_to_end import TransferRecipe, network_scorer, outputs


class Finetune(TransferRecipe):
    """See finetune.toml."""

    def summary(self) -> str:
        return f"The network {self.backbone} was {self.training_summary()}."

    def head(self, width: int, classes: int) -> nn.Module:
        return nn.Linear(width, classes)

    def fit(self, training: Training) -> Fit:
        inner = training.inner_patients(self.inner_share)
        network = self.finetuned(training.take(~inner))
        return Fit(network.state_dict(), outputs(network, training.take(inner))[0], inner)

    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        return network_scorer(
            self.restore(state, len(state["head.bias"]), runtime), runtime, explain=explain
        )


RECIPE = Finetune
