"""One node of the sealed cluster: sealed_node.py NAME CPUS GPUS. Only `sealed.py` runs this.

It starts the node as `ray.cluster_utils.Cluster` does, but in a process of its own, so that the
node can have its own environment and mounts.
"""

import os
import signal
import sys


def main(name, cpus, gpus):
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.utils import write_ray_address

    is_head = name == "head"
    place = {"gcs_server_port": 6379} if is_head else {"gcs_address": "127.0.0.1:6379"}
    settings = RayParams(
        node_name=name,
        num_cpus=int(cpus),
        num_gpus=int(gpus),
        object_store_memory=100 << 20,
        include_dashboard=False,
        include_log_monitor=is_head,
        no_monitor=True,
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        # Nodes that start together would choose the same names.
        raylet_socket_name=os.path.abspath(f"raylet-{os.getpid()}"),
        plasma_store_socket_name=os.path.abspath(f"plasma-{os.getpid()}"),
        **place,
    )
    node = Node(settings, head=is_head, shutdown_at_exit=False, spawn_reaper=False)
    write_ray_address(node.gcs_address)
    print(f"{name} is up", flush=True)
    signal.pause()


if __name__ == "__main__":
    assert os.path.samefile("/etc/resolv.conf", os.devnull), "this process is not sealed"
    main(*sys.argv[1:])
