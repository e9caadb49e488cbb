"""Workers that each load a model once, and then take whichever task is next."""

import collections
import dataclasses
import enum
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from codeclab.cluster import in_worker
from codeclab.cluster.messages import Reply, pack, unpack
from codeclab.cluster.scaling import CHECK_MEMORY, Deaths, Team
from codeclab.cluster.worker import Session, Stage, Worker, WorkerDied, with_answers
from codeclab.errors import CodeclabError

State = TypeVar("State")
Task = TypeVar("Task")
Result = TypeVar("Result")

_WAIT_SECONDS = 0.25
_IDLE_SECONDS = 60.0  # after which a worker that no task is left for gives its share back


class _Notice(enum.Enum):
    RESTARTED = "restarted"


RESTARTED = _Notice.RESTARTED
"""What `on_report` gets before a task starts again. The task's earlier reports no longer count."""


@dataclasses.dataclass
class _Task:
    number: int
    packed: bytes  # kept until the task is done, in case its worker dies
    deaths: Deaths = dataclasses.field(default_factory=Deaths)


class Pool(Generic[State]):
    """Made by `Cluster.workers`. Workers start as tasks need them, and stay for later calls."""

    def __init__(self, session: Session, setup: Callable[[], State], gpus: int | None) -> None:
        import ray

        self._session = session
        self._setup = ray.put(pack(setup, "the model"))
        self._team = Team(session, gpus)
        self._is_closed = self._is_mapping = False
        self._loading: set[Worker] = set()
        self._loaded: set[Worker] = set()
        self._running: dict[Worker, _Task] = {}

    def call(self, function: Callable[[State], Result]) -> Result:
        """`function(state)` on any one worker. Raises as `map` does."""
        [result] = self.map(lambda state, task, report: function(state), [None])
        return result

    def map(
        self,
        function: Callable[[State, Task, Callable[[Any], None]], Result],
        tasks: Iterable[Task],
        on_report: Callable[[int, Any], None] | None = None,
    ) -> Iterator[Result]:
        """Yield `function(state, task, report)` for each task, in the order in which they end.

        A task whose worker dies runs again on another, and a node that is cut off may go on with
        it for a while. So a task must be safe to repeat, and write its files whole or not at all.
        An error, or closing the iterator, kills the workers that are at work. One `map` or `call`
        runs at a time, and it acts only while the caller is asking for the next result.

        Args:
            function: Runs on a worker. Any of its threads may call `report(message)`.
            tasks: Drawn in the caller's thread, one ahead of the workers that are free.
            on_report: Gets `(task_number, message)` within about a second, before that task's
                result. Tasks are numbered from 0. If one starts again, it gets `RESTARTED` first.

        Raises:
            CodeclabError: That of `setup` or of a task, or if a task keeps killing its worker.
                Any other exception of theirs is raised too, with its traceback as the cause.
        """
        self._check_open()
        if self._is_mapping:
            raise RuntimeError("the pool is in the middle of another map")
        self._function = pack(function, "the work")
        self._have_function: set[Worker] = set()
        self._on_report = on_report or (lambda number, message: None)
        self._queue = collections.deque[_Task]()
        self._is_mapping = True
        try:
            yield from self._results(enumerate(tasks))
        finally:
            self._stop_work()

    def close(self) -> None:
        self._is_closed = True
        self._team.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("the pool is closed; use it inside the block of `workers`")

    def _results(self, tasks: Iterator[tuple[int, Task]]) -> Iterator[Any]:
        has_more = True
        while has_more or self._queue or self._running:
            # One task beyond the free workers is at hand for the next one, and shows the demand.
            if has_more and self._unserved() < 1:
                if drawn := next(tasks, None):
                    self._queue.append(_Task(drawn[0], pack(drawn[1], f"task {drawn[0]}")))
                has_more = drawn is not None
            self._hand_out()
            has_grown = self._unserved() > 0 and self._team.grow()
            if not has_more and self._unserved() < 1:
                self._shrink()
            can_go_on = has_grown or (has_more and self._unserved() < 1)
            if not (self._queue or self._running):
                continue
            for worker in with_answers(self._team.workers, 0 if can_go_on else _WAIT_SECONDS):
                if worker in self._team.workers and (reply := self._receive(worker)):
                    self._hand_out()  # first, so that no worker waits for the caller
                    assert reply.result is not None
                    yield unpack(reply.result)
                    self._check_open()

    def _unserved(self) -> int:
        """How many of the drawn tasks have no worker that is free, or on its way."""
        return len(self._queue) - self._team.free_soon() - len(self._loading)

    def _hand_out(self) -> None:
        for worker in self._team.workers:
            if not self._queue:
                return
            if worker.stage is Stage.IDLE and worker in self._loaded:
                task = self._running[worker] = self._queue.popleft()
                function = None if worker in self._have_function else self._function
                self._have_function.add(worker)
                worker.start(in_worker.start_task, function, task.packed)

    def _receive(self, worker: Worker) -> Reply | None:
        """Act on a worker's answer. Returns the reply if it holds a task's result."""
        try:
            reply = self._team.receive(worker)
        except WorkerDied as death:
            self._after_death(worker, death)
            return None
        if reply is None:
            if worker.stage is Stage.IDLE:  # it has passed the checks
                self._loading.add(worker)
                worker.start(in_worker.set_up, self._session.steps, self._setup)
            return None
        if task := self._running.get(worker):
            for message in reply.reports:
                self._on_report(task.number, message)
        if reply.failure:
            self._remove(worker)
            raise reply.failure.error(worker.node)
        if not reply.is_done:
            return None
        if worker in self._loading:
            self._loading.remove(worker)
            self._loaded.add(worker)
            self._team.note_start()
            return None
        del self._running[worker]
        return reply

    def _after_death(self, worker: Worker, death: WorkerDied) -> None:
        task = self._running.get(worker)
        self._forget(worker)
        if task is None:
            self._team.note_failed_start(worker, death, others_work=bool(self._loaded))
            return
        task.deaths.add(death)
        if task.deaths.are_too_many:
            raise CodeclabError(
                f"{worker.node}: task {task.number} has killed its worker {task.deaths.count} "
                f"times; {CHECK_MEMORY}"
            )
        self._queue.appendleft(task)
        self._on_report(task.number, RESTARTED)

    def _shrink(self) -> None:
        self._team.cancel_spares()
        now = time.monotonic()
        for worker in list(self._team.workers):
            if worker.stage is Stage.IDLE and now - worker.since > _IDLE_SECONDS:
                self._remove(worker)

    def _stop_work(self) -> None:
        self._is_mapping = False
        for worker in list(self._team.workers):
            # One that is in the middle of its checks has a token file in the output folder.
            if worker in self._running or worker.stage in (Stage.REQUESTED, Stage.CHECKING):
                self._remove(worker)

    def _remove(self, worker: Worker) -> None:
        self._team.remove(worker)
        self._forget(worker)

    def _forget(self, worker: Worker) -> None:
        self._running.pop(worker, None)
        self._loading.discard(worker)
        self._loaded.discard(worker)
        self._have_function.discard(worker)
