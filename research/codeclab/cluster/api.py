"""Joining a cluster, and what can be done on it."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from codeclab.cluster import connection, nodes, visibility
from codeclab.cluster.context import Source
from codeclab.cluster.jobs import Job, JobEvent, Jobs
from codeclab.cluster.pool import Pool
from codeclab.cluster.worker import Session, Stage, Worker, WorkerDied, with_answers
from codeclab.errors import warn
from codeclab.storage.files import PathLike

State = TypeVar("State")

_CHECK_SECONDS = 120.0


@contextlib.contextmanager
def join(address: str) -> Iterator["Cluster"]:
    """Join a Ray cluster for the block, from one of its nodes. This never starts a cluster.

    If the program is connected to Ray already, that connection is used and stays open. No worker
    outlives the block, or this process.

    Args:
        address: "auto" for the cluster that this machine is in, or its head's "HOST:PORT".

    Raises:
        CodeclabError: If Ray is not installed, or no such cluster is running.
    """
    with connection.connected(address), contextlib.closing(Session()) as session:
        yield Cluster(session)


class Cluster:
    """A cluster that has been joined.

    Workers run in the driver's working folder, with its plugins, its own modules, and its settings
    for stores and the hub. Each checks its node first. A node that joins late and fails a check is
    left out with a warning, unless no other is left.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._checked: set[str] = set()  # the ids of nodes that have passed all checks so far

    def check_visible(
        self, paths: Iterable[PathLike], writes_to: Iterable[PathLike] = (), gpus: int | None = None
    ) -> None:
        """Refuse unless every node that may get a worker has this codeclab, and sees these files.

        Each call starts a process on every such node, so give all paths in one.

        Args:
            paths: Files and folders that workers read, local or URLs. The size and the start of a
                file are compared, and of a folder one of its files. A path that the driver does
                not see either is passed over.
            writes_to: Folders that workers write in, which need not exist yet. Each worker must
                find a file that the driver has just written there, and remove it.
            gpus: As for `workers`, since that decides which nodes count.

        Raises:
            CodeclabError: With the node and the path.
        """
        self._require(paths, writes_to)
        self._session.take_context({})
        self._check_nodes([gpus])

    @contextlib.contextmanager
    def workers(self, setup: Callable[[], State], gpus: int | None = None) -> Iterator[Pool[State]]:
        """A pool of as many workers as the cluster has room for, and as its tasks need.

        Args:
            setup: Runs once in each worker, and makes the state that its tasks get.
            gpus: For each worker; with 0 it takes up to four CPUs. By default it takes one GPU if
                the cluster has any or its autoscaler may add some, and otherwise CPUs.

        Raises:
            CodeclabError: If a node has another version of codeclab, or none.
        """
        self._session.take_context({})
        self._check_nodes([gpus])
        with contextlib.closing(Pool(self._session, setup, gpus)) as pool:
            yield pool

    def run_jobs(
        self,
        jobs: Sequence[Job],
        on_event: Callable[[JobEvent], None],
        paths: Iterable[PathLike],
        writes_to: Iterable[PathLike],
        modules: Mapping[str, Source],
    ) -> None:
        """Run the jobs side by side until all have ended. One whose worker dies starts again.

        Args:
            jobs: Each gets a fresh process.
            on_event: Is told when one starts, dies or ends. A job's exception goes only here.
            paths: As for `check_visible`, which is done first for all kinds of job at once.
            writes_to: Likewise.
            modules: The user's files as workers are to import them, by module name.
        """
        self._require(paths, writes_to)
        self._session.take_context(modules)
        self._check_nodes({job.gpus for job in jobs})
        Jobs(self._session, jobs, on_event).run()

    def most_gpus(self) -> int:
        """The GPUs of the largest node that the cluster has, or that its autoscaler may add."""
        self._session.check_open()
        return nodes.most_gpus()

    def _require(self, paths: Iterable[PathLike], writes_to: Iterable[PathLike]) -> None:
        self._session.inputs += visibility.look_at(paths)
        self._session.outputs += [os.fspath(folder) for folder in writes_to]
        self._checked.clear()

    def _check_nodes(self, kinds: Iterable[int | None]) -> None:
        """With workers that reserve nothing, so that the nodes of a busy cluster answer too."""
        counts = [min(self.most_gpus(), 1) if gpus is None else gpus for gpus in kinds]
        unchecked = [
            node
            for node in nodes.living_nodes()
            if node.id not in self._checked and any(map(node.suits, counts))
        ]
        with contextlib.ExitStack() as stack:
            waiting = {}
            for node in unchecked:
                worker = Worker(self._session, nodes.Share(), node.id)
                waiting[stack.enter_context(contextlib.closing(worker))] = node
            deadline = time.monotonic() + _CHECK_SECONDS
            while waiting and time.monotonic() < deadline:
                for worker in with_answers(list(waiting), 0.25):
                    try:
                        worker.receive()
                    except WorkerDied:  # its node has gone
                        del waiting[worker]
                    if worker.stage is Stage.IDLE:
                        self._checked.add(waiting.pop(worker).id)
            for node in waiting.values():
                self._checked.add(node.id)
                warn(f"{node}: does not answer; it gets work only once it has passed the checks")
