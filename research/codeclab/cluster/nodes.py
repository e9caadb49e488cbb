"""The cluster's nodes, and the share of one that a worker takes."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

# XLA gains little from more threads than this, and each further worker holds another model.
_MOST_CPUS = 4


class Share(NamedTuple):
    """What a worker reserves: GPUs, or else CPUs. A GPU is never left idle for want of a CPU."""

    gpus: int = 0
    cpus: int = 0

    def __str__(self) -> str:
        return f"{self.gpus} GPU(s)" if self.gpus else f"{self.cpus} CPU(s)"


@dataclasses.dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: int
    gpus: int
    free_cpus: int
    free_gpus: int

    def __str__(self) -> str:
        return f"node {self.name}"

    def suits(self, gpus: int) -> bool:
        """Whether a worker with that many GPUs, or with 0 a worker on CPUs, could run here."""
        return self.gpus >= gpus if gpus else self.cpus > 0

    def room_for(self, share: Share) -> int:
        """How many more workers of that share it has room for now."""
        return self.free_gpus // share.gpus if share.gpus else self.free_cpus // share.cpus

    def cores_of(self, share: Share) -> int:
        """The cores that such a worker may keep busy. Each GPU comes with its part of the CPUs."""
        return max(self.cpus * share.gpus // self.gpus if share.gpus else share.cpus, 1)


def living_nodes() -> list[Node]:
    import ray
    from ray._private.state import available_resources_per_node

    free = available_resources_per_node()
    nodes = []
    for node in ray.nodes():
        if node["Alive"]:
            address, name = node["NodeManagerAddress"], node["NodeName"]
            if name == address:  # as it is unless the user has named the node
                name = f"{node['NodeManagerHostname']} ({address})"
            amounts = (node["Resources"], free.get(node["NodeID"], {}))
            counts = (int(amount.get(kind, 0)) for amount in amounts for kind in ("CPU", "GPU"))
            nodes.append(Node(node["NodeID"], name, *counts))
    return nodes


def most_gpus() -> int:
    """The GPUs of the largest node that the cluster has, or that its autoscaler may add."""
    from ray._private.state import state

    config = state.get_cluster_config()
    groups = config.node_group_configs if config else []
    possible = [int(group.resources.get("GPU", 0)) for group in groups if group.max_count]
    return max([0, *possible, *(node.gpus for node in living_nodes())])


def next_share(nodes: Sequence[Node], gpus: int) -> Share:
    """For the next worker. A share of CPUs shrinks to what is free, so that no core stays idle."""
    if gpus:
        return Share(gpus=gpus)
    most_free = max((node.free_cpus for node in nodes), default=0)
    largest = max((node.cpus for node in nodes), default=0)
    return Share(cpus=min(most_free or largest or 1, _MOST_CPUS))
