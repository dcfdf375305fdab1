"""What a recipe runs on."""

from dataclasses import dataclass, replace

from noctule.foundation.cluster import Cluster
from noctule.foundation.hardware import Hardware, Mapper
from noctule.networks.weights import Weights


@dataclass(frozen=True)
class Runtime:
    """The hardware, the pretrained weights, and perhaps a cluster of such machines."""

    hardware: Hardware
    weights: Weights
    cluster: Cluster | None = None

    @property
    def map(self) -> Mapper:
        """Runs tasks side by side, on the cluster if there is one."""
        return (self.cluster or self.hardware).map

    @property
    def local(self) -> "Runtime":
        """This runtime as a task sees it, wherever the task runs."""
        return replace(self, cluster=None)
