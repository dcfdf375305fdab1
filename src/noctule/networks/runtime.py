"""The resources that a recipe runs on."""

from dataclasses import dataclass, replace

from noctule.foundation.cluster import Cluster
from noctule.foundation.hardware import Hardware, Mapper
from noctule.networks.weights import Weights


@dataclass(frozen=True)
class Runtime:
    """The hardware, the pretrained weights and an optional cluster."""

    hardware: Hardware
    weights: Weights
    cluster: Cluster | None = None

    @property
    def map(self) -> Mapper:
        """The function that runs tasks in parallel, on the cluster if there is one."""
        return (self.cluster or self.hardware).map

    @property
    def local(self) -> "Runtime":
        """This runtime without its cluster, for use inside a task."""
        return replace(self, cluster=None)
