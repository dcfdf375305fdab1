"""The usual way, and our peer: a pretrained network trained end to end."""

from functools import partial

from torch import nn

from noctule.foundation.bundle import State
from noctule.networks.runtime import Runtime
from noctule.recipes.end_to_end import EndToEndRecipe, network_scorer, outputs
from noctule.recipes.recipe import Fit, Scorer, Training


class Finetune(EndToEndRecipe):
    """See finetune.toml."""

    def summary(self) -> str:
        return f"The network {self.backbone} was {self.training_summary()}."

    def fit(self, training: Training) -> Fit:
        inner = training.inner_patients(self.inner_share)
        head = partial(nn.Linear, out_features=training.classes)
        network = self.assemble(head, training.runtime, training.seed)
        self.train(network, training.take(~inner))
        return Fit(network.state_dict(), outputs(network, training.take(inner))[0], inner)

    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        head = partial(nn.Linear, out_features=len(state["head.bias"]))
        network = self.assemble(head, runtime, None).restored(state, runtime.hardware)
        return network_scorer(network, runtime, explain=explain)


RECIPE = Finetune
