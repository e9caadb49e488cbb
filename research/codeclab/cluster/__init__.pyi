from .api import Cluster, join
from .context import repeat_on_workers
from .in_worker import worker_cores
from .jobs import Job, JobEvent
from .pool import RESTARTED, Pool

__all__ = [
    "RESTARTED",
    "Cluster",
    "Job",
    "JobEvent",
    "Pool",
    "join",
    "repeat_on_workers",
    "worker_cores",
]
