"""Work on a Ray cluster that the user has started.

    with cluster.join("auto") as joined:
        joined.check_visible([source], writes_to=[out])
        with joined.workers(load_model) as pool:
            for result in pool.map(write_shard, tasks):
                ...

The driver is the process that joins. A worker is a Ray actor with one GPU or a few CPUs. Ray is
imported only when a cluster is joined.
"""

import lazy_loader

# The names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
