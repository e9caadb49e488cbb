"""One worker as the driver sees it, from the request for its actor to its death."""

import contextlib
import dataclasses
import enum
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from codeclab.cluster import bootstrap, in_worker, visibility
from codeclab.cluster.context import Context, Source, repeated_steps
from codeclab.cluster.messages import Reply, pack, unpack
from codeclab.cluster.nodes import Node, Share, living_nodes
from codeclab.errors import CodeclabError

if TYPE_CHECKING:
    from ray import ObjectRef


class NodeRefused(CodeclabError):
    """A node cannot do the work: it has another codeclab, or does not see the files."""


class WorkerDied(Exception):
    """Its process or its node has gone.

    Attributes:
        crashed: Whether the process is known to have ended while its node lived on.
    """

    def __init__(self, crashed: bool) -> None:
        self.crashed = crashed


class Session:
    """What the workers of one joined cluster have in common."""

    def __init__(self) -> None:
        import ray

        ray.cloudpickle.register_pickle_by_value(bootstrap)
        self.actor_class: Any = ray.remote(bootstrap.Actor)
        self.digest = bootstrap.code_digest(os.path.dirname(os.path.dirname(__file__)))
        self.inputs: list[visibility.Input] = []
        self.outputs: list[str] = []
        self.workers: set[Worker] = set()
        self.is_open = True
        self._warned: set[tuple[type[Warning], str]] = set()

    def check_open(self) -> None:
        """After the connection has closed, a call to Ray would start a cluster."""
        if not self.is_open:
            raise RuntimeError("the cluster was left; use it inside the block of `join`")

    def take_context(self, modules: Mapping[str, Source]) -> None:
        """Note the driver's folder, modules and plugins as they are now, for later workers."""
        import ray

        self.check_open()
        # Objects, and no runtime_env, which Ray would log and show with its secrets.
        self.context = ray.put(pack(Context.of_driver(modules), "the settings of fsspec"))
        self.steps = ray.put(pack(repeated_steps(), "a registered model"))

    def warn_once(self, warned: Iterable[tuple[type[Warning], str]]) -> None:
        for category, message in warned:
            if (category, message) not in self._warned:
                self._warned.add((category, message))
                warnings.warn(message, category, stacklevel=2)

    def close(self) -> None:
        self.is_open = False
        with contextlib.ExitStack() as stack:
            for worker in list(self.workers):
                stack.callback(worker.close)


class Stage(enum.Enum):
    REQUESTED = enum.auto()  # Ray has yet to find it a place, or to start its process
    CHECKING = enum.auto()
    IDLE = enum.auto()
    BUSY = enum.auto()


@dataclasses.dataclass(eq=False)
class Worker:
    """Has at most one call under way. When `answer` is ready, `receive` takes it and goes on."""

    session: Session
    share: Share
    node_selector: str | None = None  # of Ray's label for node ids: an id, or "!in(id, id)"

    def __post_init__(self) -> None:
        self.session.check_open()
        self.stage, self.since = Stage.REQUESTED, time.monotonic()
        self.node: Node | None = None
        self._tokens = contextlib.ExitStack()
        self._actor = self.session.actor_class.options(
            num_cpus=self.share.cpus,
            num_gpus=self.share.gpus,
            label_selector=_selecting(self.node_selector),
            scheduling_strategy="DEFAULT",  # not the placement group of a task that calls us
            enable_task_events=False,  # Ray would keep a record of every call
        ).remote()
        self.session.workers.add(self)
        self.answer: ObjectRef[Any] | None = self._actor.call.remote(bootstrap.greet)

    def start(self, function: Callable[..., bytes], *args: object) -> None:
        """Call a function of `in_worker` that gives a `Reply`."""
        self._call(Stage.BUSY, function, *args)

    def receive(self) -> Reply | None:
        """The reply to what was started, or None for a step of the worker's own start.

        Raises:
            NodeRefused: If its node fails a check.
            WorkerDied: If it is dead.
        """
        answer = self._fetch()
        if self.stage is Stage.REQUESTED:
            self._check_node(*answer)
            return None
        if self.stage is Stage.CHECKING:
            self._tokens.close()
            if not answer:
                self._rest()
            elif self._inputs_have_changed():
                self._check_files()
            else:
                raise NodeRefused(f"{self.node}: {answer}")
            return None
        reply: Reply = unpack(answer)
        if reply.is_done:
            self._rest()
        else:
            self._call(Stage.BUSY, in_worker.next_reply)
        self.session.warn_once(reply.warnings)
        return reply

    def signal(self, number: int) -> None:
        """Send its process a signal, from another process on its node."""
        import ray

        assert self.node
        process = self._process_id
        send = ray.remote(lambda: os.kill(process, number))
        send.options(num_cpus=0, max_retries=0, label_selector=_selecting(self.node.id)).remote()

    def close(self) -> None:
        import ray

        if self in self.session.workers:
            self.session.workers.remove(self)
            self.answer = None
            ray.kill(self._actor)
            self._tokens.close()

    def _call(self, stage: Stage, function: Callable[..., object], *args: object) -> None:
        self.stage = stage
        self.answer = self._actor.call.remote(function, *args)

    def _rest(self) -> None:
        self.stage, self.since, self.answer = Stage.IDLE, time.monotonic(), None

    def _fetch(self) -> Any:
        import ray
        from ray import exceptions

        assert self.answer
        try:
            return ray.get(self.answer)
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, CodeclabError):
                raise error.cause from None
            raise
        except (exceptions.ActorDiedError, exceptions.OutOfMemoryError):
            living = {node.id for node in living_nodes()}
            raise WorkerDied(crashed=self.node is None or self.node.id in living) from None
        except (
            exceptions.RayActorError,
            exceptions.ActorUnschedulableError,
            exceptions.ObjectLostError,
            exceptions.NodeDiedError,
        ):
            raise WorkerDied(crashed=False) from None

    def _check_node(self, node_id: str, process: int, folder: str | None, digest: str) -> None:
        self.node = next((node for node in living_nodes() if node.id == node_id), None)
        self._process_id = process
        if self.node is None:
            raise WorkerDied(crashed=False)
        session, cure = self.session, "install the same commit of codeclab on every node"
        if folder is None:
            raise NodeRefused(f"{self.node}: has no codeclab in the Python that runs Ray; {cure}")
        if digest != session.digest:
            raise NodeRefused(
                f"{self.node}: has another version of codeclab than this machine, in {folder}; "
                f"{cure}"
            )
        self._check_files()

    def _check_files(self) -> None:
        assert self.node
        session = self.session
        self._inputs = tuple(session.inputs)
        tokens = self._tokens.enter_context(visibility.tokens_in(session.outputs))
        checks = pack(visibility.Checks(self._inputs, tokens), "the paths")
        cores = self.node.cores_of(self.share)
        self._call(Stage.CHECKING, in_worker.enter, session.context, checks, cores, self.share.gpus)

    def _inputs_have_changed(self) -> bool:
        """A file that changes on the driver too, such as a log, says nothing about a node."""
        known = self.session.inputs
        self.session.inputs = [then for then in known if visibility.look_at([then.path]) == [then]]
        return tuple(self.session.inputs) != self._inputs


def _selecting(node_selector: str | None) -> dict[str, str]:
    return {"ray.io/node-id": node_selector} if node_selector else {}


def with_answers(workers: Sequence[Worker], seconds: float) -> list[Worker]:
    """The workers whose answer is ready, after waiting up to `seconds` for the first."""
    import ray

    waiting = {worker.answer: worker for worker in workers if worker.answer is not None}
    if not waiting:
        time.sleep(seconds)
        return []
    ready, _ = ray.wait(list(waiting), timeout=seconds)
    if ready and len(waiting) > 1:
        ready, _ = ray.wait(list(waiting), num_returns=len(waiting), timeout=0)
    return [waiting[answer] for answer in ready]
