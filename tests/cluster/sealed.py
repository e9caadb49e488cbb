"""A local Ray cluster for tests, which can reach nothing but itself.

Ray's head asks cloud metadata servers even with usage reports off, and probes a public address to
learn its own. So the cluster, and every process that joins it, runs in namespaces of its own with
only a loopback network. One cluster serves all tests of a pytest process:

    from tests.cluster.sealed import ray_cluster  # noqa: F401

    @pytest.mark.slow
    def test_something(ray_cluster, tmp_path):
        ray_cluster.run(check, tmp_path)  # calls check(ray_cluster, tmp_path) in a sealed process
        result = ray_cluster.codeclab("sweep", "study.py", "--ray", "auto")

A test starts with a head that takes no work, and the nodes "a" and "b" of one CPU each. Sealed
processes start in the test's working folder and with its environment. Nodes start in neither.
On a node, the variable TEST_NODE holds its name.
"""

import atexit
import functools
import importlib.util
import os
import pickle
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from multiprocessing.managers import BaseManager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ADDRESS = "127.0.0.1:6379"
USUAL_NODES = ("a", "b")
_SEAL = (
    *("unshare", "--map-root-user", "--net", "--mount"),
    *("--pid", "--fork", "--kill-child", "--mount-proc"),  # so "auto" finds no other cluster
    *(
        "sh",
        "-c",
        'ip link set lo up && mount --bind /dev/null /etc/resolv.conf && exec "$@"',
        "sh",
    ),
)
_NODE_SETTINGS = {
    # A dead node is noticed in a second, not in fifteen.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "300",
    "RAY_health_check_failure_threshold": "4",
    "RAY_enable_worker_prestart": "0",
}
_CALL = "from tests.cluster import sealed; sealed.call_pickled()"
_MOST_SECONDS = 300


def wait_until(condition, what="the condition"):
    deadline = time.monotonic() + _MOST_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} was never met"
        time.sleep(0.05)
    return value


class SealedCluster:
    """The handle that tests get. It works inside sealed processes too, workers included."""

    address = ADDRESS

    def __init__(self, socket):
        self._socket = socket

    def __reduce__(self):
        return SealedCluster, (self._socket,)

    @functools.cached_property
    def _server(self):
        manager = _Manager(self._socket, authkey=b"tests")
        manager.connect()
        return manager.server()

    def add_node(self, name, cpus=1, gpus=0, env=None, hides=()):
        """`gpus` are only declared. In place of each folder in `hides`, it has an empty one."""
        self._server.add_node(name, cpus, gpus, env or {}, list(map(str, hides)))

    def kill_node(self, name):
        """With all its processes at once, as when a machine loses power."""
        self._server.kill_node(name)

    def actors(self):
        """How many actors are alive or requested, of any driver."""
        return self._server.actors()

    def start(self, *args, env=None):
        """Start `python *args` sealed. Gives a process for `send_signal`, `errors` and `wait`."""
        return self._server.start(list(map(str, args)), os.getcwd(), {**os.environ, **(env or {})})

    def send_signal(self, process, number):
        self._server.send_signal(process, int(number))

    def errors(self, process):
        """What it has written to its standard error so far."""
        return self._server.errors(process)

    def wait(self, process):
        from tests.support import Result

        return Result(*self._server.wait(process))

    def python(self, *args, env=None):
        return self.wait(self.start(*args, env=env))

    def codeclab(self, *args, env=None):
        return self.python("-m", "codeclab", *args, env=env)

    def run(self, function, *args, env=None):
        """Call a module's `function(cluster, *args)` sealed, and fail the test if it raises.

        A `CodeclabWarning` is an error there too. Gives the process's status and output.
        """
        result = self.python("-c", _CALL, pickle.dumps((function, self, *args)).hex(), env=env)
        assert result.status == 0, result.out + result.err
        return result


def call_pickled():
    import warnings

    from codeclab.errors import CodeclabWarning

    warnings.simplefilter("error", CodeclabWarning)
    function, *args = pickle.loads(bytes.fromhex(sys.argv[1]))
    function(*args)


@pytest.fixture
def ray_cluster():
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the ray extra")
    if not _can_seal():
        pytest.skip("needs Linux's user namespaces, unshare and ip")
    cluster = _shared_cluster()
    cluster._server.restore_nodes()
    yield cluster
    cluster._server.end_processes()


@functools.cache
def _can_seal():
    return shutil.which("unshare", path=_path()) and not subprocess.call(
        [*_SEAL, "true"], env={"PATH": _path()}
    )


def _path():
    return os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


@functools.cache
def _shared_cluster():
    home = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # a socket's path must be short
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks which cloud this is
    code = os.path.dirname(importlib.util.find_spec("codeclab").submodule_search_locations[0])
    sealing = {
        "HOME": str(home),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
        "HF_HUB_OFFLINE": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "PATH": _path(),
        "PYTHONPATH": os.pathsep.join([code, str(ROOT)]),
        "RAY_AUTH_MODE": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    kept = {name: os.environ[name] for name in ("LANG", "XLA_FLAGS") if name in os.environ}
    server = subprocess.Popen(
        [*_SEAL, sys.executable, "-P", __file__, *sealing],
        cwd=home,
        env=kept | sealing,
        stdin=subprocess.PIPE,  # when this closes, the server ends, and all its processes with it
    )
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    atexit.register(server.communicate)
    wait_until(lambda: server.poll() is not None or (home / "socket").exists())
    assert server.poll() is None, "the sealed cluster did not start"
    return SealedCluster(str(home / "socket"))


class _Manager(BaseManager):
    pass


_Manager.register("server")


class _Server:
    """Starts nodes and processes from inside the namespaces."""

    def __init__(self, sealing):
        self._sealing = {name: os.environ[name] for name in sealing}
        self._nodes, self._processes = {}, []
        self._start_node("head", cpus=0)
        self._wait_for("head")

    def _start_node(self, name, cpus=1, gpus=0, env=None, hides=()):
        mounts = [f"mount -t tmpfs none {shlex.quote(path)}" for path in hides]
        script = " && ".join([*mounts, 'exec "$@"'])
        node = (sys.executable, "-P", Path(__file__).with_name("sealed_node.py"))
        command = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            script,
            "sh",
            *node,
            name,
            str(cpus),
            str(gpus),
        ]
        with open(f"{name}.log", "w") as log:
            process = subprocess.Popen(
                command,
                env=os.environ | _NODE_SETTINGS | {"TEST_NODE": name} | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._nodes[name] = process, (cpus, gpus) == (1, 0) and not env and not hides

    def _wait_for(self, name):
        log = Path(f"{name}.log")
        process = self._nodes[name][0]
        wait_until(lambda: process.poll() is not None or "is up" in log.read_text())
        assert process.poll() is None, log.read_text()

    @functools.cached_property
    def _state(self):
        from ray._private.state import GlobalState
        from ray._raylet import GcsClientOptions

        state = GlobalState()
        state._initialize_global_state(GcsClientOptions.create(ADDRESS, None, True, False))
        return state

    def _living(self):
        return {node["NodeName"] for node in self._state.node_table() if node["Alive"]}

    def add_node(self, name, cpus, gpus, env, hides):
        self._start_node(name, cpus=cpus, gpus=gpus, env=env, hides=hides)
        self._wait_for(name)

    def kill_node(self, name):
        session = self._nodes.pop(name)[0].pid
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if os.getsid(int(entry.name)) == session:
                    os.kill(int(entry.name), signal.SIGKILL)
            except ProcessLookupError:
                pass
        wait_until(lambda: name not in self._living())

    def restore_nodes(self):
        for name, (_, is_usual) in list(self._nodes.items()):
            if name != "head" and not (name in USUAL_NODES and is_usual):
                self.kill_node(name)
        missing = [name for name in USUAL_NODES if name not in self._nodes]
        for name in missing:
            self._start_node(name)
        for name in missing:
            self._wait_for(name)

    def actors(self):
        return sum(actor["State"] != "DEAD" for actor in self._state.actor_table(None).values())

    def start(self, args, folder, env):
        paths = [self._sealing["PYTHONPATH"], *filter(None, [env.get("PYTHONPATH")])]
        env = env | self._sealing | {"PYTHONPATH": os.pathsep.join(paths)}
        number = len(self._processes)
        with open(f"{number}.out", "w") as out, open(f"{number}.err", "w") as err:
            self._processes.append(
                subprocess.Popen(
                    [sys.executable, *args],
                    cwd=folder,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                )
            )
        return number

    def send_signal(self, number, signal_number):
        self._processes[number].send_signal(signal_number)

    def errors(self, number):
        return Path(f"{number}.err").read_text(errors="replace")

    def wait(self, number):
        try:
            status = self._processes[number].wait(_MOST_SECONDS)
        except subprocess.TimeoutExpired:
            status = None
        return status, Path(f"{number}.out").read_text(errors="replace"), self.errors(number)

    def end_processes(self):
        for process in self._processes:
            process.kill()
            process.wait()


def _serve():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # children inherit one that is ignored
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
    server = _Server(sys.argv[1:])
    _Manager.register("server", lambda: server)
    _Manager(os.path.abspath("socket"), authkey=b"tests").get_server().serve_forever()


if __name__ == "__main__":
    _serve()
