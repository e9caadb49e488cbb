"""Keeping as many workers as there is work and room for, while nodes come and go."""

import dataclasses
import math
import time

from codeclab.cluster import nodes
from codeclab.cluster.messages import Reply
from codeclab.cluster.worker import NodeRefused, Session, Stage, Worker, WorkerDied
from codeclab.errors import CodeclabError, warn

_SURVEY_SECONDS = 1.0  # between looks at the cluster's nodes
_START_SECONDS = 15.0  # after which a request is no longer counted on
_PATIENCE_SECONDS = 5.0  # with no worker and no room, before the user is told
_MOST_CRASHES = 3
_MOST_DEATHS = 10  # nodes die for reasons of their own, but work can also bring its node down

CHECK_MEMORY = "check the node's memory, and Ray's logs under /tmp/ray"


@dataclasses.dataclass
class Deaths:
    """Counts the workers that have died of one piece of work."""

    count: int = 0
    crashes: int = 0

    def add(self, death: WorkerDied) -> None:
        self.count += 1
        self.crashes += death.crashed

    @property
    def are_too_many(self) -> bool:
        return self.crashes >= _MOST_CRASHES or self.count >= _MOST_DEATHS


class Team:
    """Workers of one kind: each with `gpus` GPUs, or for 0 with a share of CPUs.

    Ray places them. When the cluster is full, a few spare requests stay open. Those take what
    other jobs free and what new nodes bring, and they are what makes an autoscaler add nodes.
    """

    def __init__(self, session: Session, gpus: int | None) -> None:
        """With None, workers take one GPU if the cluster has any, and otherwise CPUs."""
        self.workers: list[Worker] = []
        self._session = session
        self._wanted_gpus = gpus
        self._spares: set[Worker] = set()
        self._refusals: dict[str, NodeRefused] = {}  # by node id
        self._failed_starts = Deaths()  # since a worker last got to work
        self._surveyed_at = -math.inf
        self._waiting_since: float | None = None
        self._has_said_so = False

    def free_soon(self) -> int:
        """The workers that are idle, or are expected to be once they have started."""
        return sum(w.stage is not Stage.BUSY and not self._is_spare(w) for w in self.workers)

    def grow(self) -> bool:
        """Ask for a worker, for work that has none. False if the cluster has no room now."""
        if time.monotonic() - self._surveyed_at > _SURVEY_SECONDS:
            self._survey()
        if not self._room:
            return False
        self._room -= 1
        self._request()
        return True

    def cancel_spares(self) -> None:
        """For when all work has a worker."""
        for worker in [worker for worker in self.workers if self._is_spare(worker)]:
            self.remove(worker)

    def remove(self, worker: Worker) -> None:
        self.workers.remove(worker)
        self._spares.discard(worker)
        worker.close()

    def close(self) -> None:
        for worker in list(self.workers):
            self.remove(worker)

    def receive(self, worker: Worker) -> Reply | None:
        """As `Worker.receive`. A worker that dies or is refused leaves the team.

        Raises:
            WorkerDied: Only if it was busy.
        """
        try:
            return worker.receive()
        except NodeRefused as refusal:
            self.remove(worker)
            self._leave_out(worker, refusal)
        except WorkerDied as death:
            self.remove(worker)
            if worker.stage is Stage.BUSY:
                raise
            at_work = any(other.stage in (Stage.IDLE, Stage.BUSY) for other in self.workers)
            self.note_failed_start(worker, death, others_work=at_work)
        return None

    def note_start(self) -> None:
        self._failed_starts = Deaths()

    def note_failed_start(self, worker: Worker, death: WorkerDied, others_work: bool) -> None:
        """Repeated crashes are an error, unless other workers are doing the work meanwhile."""
        self._failed_starts.add(death)
        if self._failed_starts.crashes >= _MOST_CRASHES and not others_work:
            raise CodeclabError(
                f"{worker.node or 'ray'}: {self._failed_starts.count} workers in a row died as "
                f"they started; {CHECK_MEMORY}"
            )

    def _leave_out(self, worker: Worker, refusal: NodeRefused) -> None:
        """A bad node that joins late should not end hours of work on the good ones."""
        assert worker.node
        is_new = worker.node.id not in self._refusals
        self._refusals[worker.node.id] = refusal
        self.cancel_spares()  # Ray would place them on that node
        self._survey()
        if is_new:
            warn(f"{refusal} (the work goes on without this node)")

    def _is_spare(self, worker: Worker) -> bool:
        is_late = time.monotonic() - worker.since > _START_SECONDS
        return worker.stage is Stage.REQUESTED and (worker in self._spares or is_late)

    def _request(self) -> Worker:
        selector = f"!in({','.join(self._refusals)})" if self._refusals else None
        self.workers.append(Worker(self._session, self._share, selector))
        return self.workers[-1]

    def _survey(self) -> None:
        self._surveyed_at = time.monotonic()
        gpus = min(nodes.most_gpus(), 1) if self._wanted_gpus is None else self._wanted_gpus
        suitable = [node for node in nodes.living_nodes() if node.suits(gpus)]
        if suitable:  # from now on the kind is settled, so that no CPU stands in for a dead GPU
            self._wanted_gpus = gpus
        usable = [node for node in suitable if node.id not in self._refusals]
        if suitable and not usable:
            raise self._refusals[suitable[0].id]

        self._share = nodes.next_share(usable, gpus)
        requests = [worker for worker in self.workers if worker.stage is Stage.REQUESTED]
        alike = sum(worker.share == self._share for worker in requests)
        room = sum(node.room_for(self._share) for node in usable)
        self._room = max(room - alike, 0)
        placed = len(self.workers) - len(requests)
        if not room:
            # As many as there are workers, so that an autoscaled cluster doubles at each turn. But
            # after a refusal only one, since new nodes are likely to have the same fault.
            spares = 1 if self._refusals else max(placed, 1)
            self._spares.update(self._request() for _ in range(spares - alike))
        self._say_if_waiting(is_waiting=not room and not self.free_soon(), is_empty=not usable)

    def _say_if_waiting(self, is_waiting: bool, is_empty: bool) -> None:
        now = time.monotonic()
        at_work = any(worker.stage is not Stage.REQUESTED for worker in self._session.workers)
        if not is_waiting or at_work:
            self._waiting_since, self._has_said_so = None, False
        elif self._waiting_since is None:
            self._waiting_since = now
        elif now - self._waiting_since > _PATIENCE_SECONDS and not self._has_said_so:
            self._has_said_so = True
            if is_empty:
                warn(f"ray: no node has {self._share}; waiting for one to join, or for Ctrl-C")
            else:
                warn(f"ray: other jobs fill the cluster; waiting for {self._share}, or for Ctrl-C")
