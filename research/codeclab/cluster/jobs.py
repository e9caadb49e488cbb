"""Long jobs side by side, each in a fresh process with the GPUs that it asks for."""

import collections
import contextlib
import functools
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from codeclab.cluster import in_worker
from codeclab.cluster.messages import pack
from codeclab.cluster.scaling import CHECK_MEMORY, Deaths, Team
from codeclab.cluster.worker import Session, Stage, Worker, WorkerDied, with_answers
from codeclab.errors import CodeclabError

_WAIT_SECONDS = 0.25


class Job(NamedTuple):
    """`function(is_restart)` runs in its worker's main thread, and returns nothing."""

    function: Callable[[bool], object]
    gpus: int | None  # 0 for a share of CPUs; None for one GPU if the cluster has any, else CPUs


class JobEvent(NamedTuple):
    number: int  # the job's place in the list
    kind: Literal["started", "died", "ended"]  # a job that has died starts again
    node: str
    error: BaseException | None = None  # of a job that has ended


class Jobs:
    """Runs them in order, as far as there is room. One that fails stops no other."""

    def __init__(
        self, session: Session, jobs: Sequence[Job], on_event: Callable[[JobEvent], None]
    ) -> None:
        self._session = session
        self._jobs = jobs
        self._on_event = on_event
        self._deaths = [Deaths() for _ in jobs]
        self._teams = {job.gpus: Team(session, job.gpus) for job in jobs}
        self._queues = {team: collections.deque[int]() for team in self._teams.values()}
        for number, job in enumerate(jobs):
            self._queues[self._teams[job.gpus]].append(number)
        self._running: dict[Worker, int] = {}

    def run(self) -> None:
        """On KeyboardInterrupt, each running job gets one too, and may end in its own way."""
        with contextlib.ExitStack() as stack:
            for team in self._queues:
                stack.callback(team.close)
            try:
                while self._running or any(self._queues.values()):
                    self._scale()
                    for team, worker in self._with_answers():
                        self._receive(team, worker)
            except KeyboardInterrupt:
                self._interrupt()
                raise

    def _scale(self) -> None:
        for team, queue in self._queues.items():
            while len(queue) > team.free_soon() and team.grow():
                pass
            if len(queue) <= team.free_soon():
                team.cancel_spares()

    def _with_answers(self) -> Iterator[tuple[Team, Worker]]:
        teams = {worker: team for team in self._queues for worker in team.workers}
        for worker in with_answers(list(teams), _WAIT_SECONDS):
            if worker in teams[worker].workers:
                yield teams[worker], worker

    def _receive(self, team: Team, worker: Worker) -> None:
        try:
            reply = team.receive(worker)
        except WorkerDied as death:
            self._after_death(team, worker, death)
            return
        if reply is None:
            if worker.stage is Stage.IDLE:  # it has passed the checks
                self._start_next(team, worker)
            return
        team.remove(worker)
        error = reply.failure.error(worker.node) if reply.failure else None
        if isinstance(error, KeyboardInterrupt):  # its node is being shut down
            self._after_death(team, worker, WorkerDied(crashed=False))
        else:
            self._on_event(JobEvent(self._running.pop(worker), "ended", str(worker.node), error))

    def _start_next(self, team: Team, worker: Worker) -> None:
        team.note_start()
        if not self._queues[team]:
            team.remove(worker)
            return
        number = self._queues[team].popleft()
        call = functools.partial(self._jobs[number].function, self._deaths[number].count > 0)
        worker.start(in_worker.run_job, self._session.steps, pack(call, "the run"))
        self._running[worker] = number
        self._on_event(JobEvent(number, "started", str(worker.node)))

    def _after_death(self, team: Team, worker: Worker, death: WorkerDied) -> None:
        number = self._running.pop(worker)
        deaths = self._deaths[number]
        deaths.add(death)
        if deaths.are_too_many:
            error = CodeclabError(
                f"its process died {deaths.count} times, last on {worker.node}; {CHECK_MEMORY}"
            )
            self._on_event(JobEvent(number, "ended", str(worker.node), error))
        else:
            self._queues[team].appendleft(number)
            self._on_event(JobEvent(number, "died", str(worker.node)))

    def _interrupt(self) -> None:
        """A second KeyboardInterrupt ends the wait, and the jobs are killed."""
        for team in self._queues:
            for worker in [worker for worker in team.workers if worker not in self._running]:
                team.remove(worker)
        running = [worker for worker in self._running if worker.answer is not None]
        for worker in running:
            worker.signal(signal.SIGINT)
        while running:
            for worker in with_answers(running, _WAIT_SECONDS):
                running.remove(worker)
                worker.close()
