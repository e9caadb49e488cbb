"""The pool on a sealed cluster. Each worker takes seconds to start, so a test checks much."""

import contextlib
import http.server
import itertools
import os
import shutil
import signal
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path

import pytest

import codeclab
from codeclab import cluster
from codeclab.errors import CodeclabError, CodeclabWarning, StoreError, warn
from codeclab.models.plugins import import_plugin
from tests.cluster.sealed import ray_cluster, wait_until  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def nodes(ray_cluster, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    return ray_cluster


def node():
    return os.environ["TEST_NODE"]


def meet(name, count):
    """Wait until `count` workers have come here."""
    Path(f"{name}-{os.getpid()}").touch()
    wait_until(lambda: len(list(Path().glob(f"{name}-*"))) >= count)


@contextlib.contextmanager
def warnings_seen():
    with warnings.catch_warnings(record=True, action="always", category=CodeclabWarning) as seen:
        yield lambda: [str(w.message) for w in seen if w.category is CodeclabWarning]


def check_work(nodes):
    Path("near.txt").write_text("here")
    Path("lab").mkdir()
    Path("lab/sizes.py").write_text("FACTOR = 3")
    Path("my plugin.py").write_text("import os; os.environ['PLUGGED'] = 'in'")
    import_plugin(Path("my plugin.py"))
    from lab import sizes

    def setup():
        warn("from every worker")
        print("a worker's own output")
        Path(f"set-up-{os.getpid()}-{time.time_ns()}").touch()
        return sizes.FACTOR

    drawn = []

    def tasks():
        for number in range(200):
            drawn.append(number)
            yield number

    def work(factor, task, report):
        report(("begun", task))
        if task < 2:
            meet("both", 2)
            wait_until(Path(f"heard-{task}").exists)  # while the task is still running
        report(("ended", task))
        return task, factor * task, node()

    reports = []

    def on_report(number, message):
        reports.append((number, message))
        if number < 2:
            Path(f"heard-{number}").touch()

    def describe(state):
        names = "PLUGGED", "HF_TOKEN", "JAX_PLATFORMS", "UNRELATED"
        return Path("near.txt").read_text(), cluster.worker_cores(), *map(os.getenv, names)

    with cluster.join("auto") as joined, joined.workers(setup) as pool, warnings_seen() as seen:
        shutil.rmtree("lab")  # the workers get the driver's modules, and need no copy
        results = []
        for result in pool.map(work, tasks(), on_report):
            assert (result[0], ("ended", result[0])) in reports
            results.append(result)
            assert len(drawn) <= len(results) + 4
        assert sorted(result[:2] for result in results) == [(n, 3 * n) for n in range(200)]
        assert {result[2] for result in results} == {"a", "b"}
        assert len(reports) == 400
        assert pool.call(describe) == ("here", 1, "in", "hf_secret", "cpu", None)
        assert len(list(Path().glob("set-up-*"))) == 2
        assert seen() == ["from every worker"]
        check_errors(pool)
    wait_until(lambda: not nodes.actors())
    for log in Path(os.environ["RAY_TMPDIR"]).glob("ray/session_latest/logs/**/*"):
        assert not log.is_file() or b"hf_secret" not in log.read_bytes(), log


def check_errors(pool):
    class OddError(StoreError):
        def __init__(self, path, cure):
            super().__init__(f"{path}: failed; {cure}")
            self.lock = threading.Lock()

    def refuse(state):
        raise OddError("a.wav", "try again")

    with pytest.raises(OddError, match=r"^a.wav: failed; try again$") as raised:
        pool.call(refuse)
    assert raised.value.__cause__ is None

    def has_a_bug(state):
        return {}["key"]

    with pytest.raises(KeyError) as raised:
        pool.call(has_a_bug)
    assert "in has_a_bug" in "".join(traceback.format_exception(raised.value))

    lock = threading.Lock()
    with pytest.raises(CodeclabError, match=r"cannot be sent.*lock"):
        pool.call(lambda state: lock.locked())

    reports = []
    with pytest.raises(CodeclabError, match=r"^node [ab]: task 0 has killed its worker \d+ times"):
        list(pool.map(lambda *_: os._exit(1), [None], lambda *report: reports.append(report)))
    assert set(reports) == {(0, cluster.RESTARTED)}


def test_workers_load_once_take_any_task_and_pass_on_reports_and_errors(nodes):
    env = {"HF_TOKEN": "hf_secret", "UNRELATED": "x", "JAX_PLATFORMS": "cuda"}
    assert nodes.run(check_work, env=env) == (0, "", "")


def check_coming_and_going(nodes):
    def work(state, task, report):
        report(node())
        if node() != "late":
            time.sleep(1000)
        return task

    reports = {0: [], 1: []}

    def on_report(number, message):
        reports[number].append(message)
        if sorted(itertools.chain(*reports.values()), key=str) == ["a", "b"]:
            nodes.kill_node("a")
            nodes.add_node("blind", hides=[Path.cwd()])

    def show(message, *_):
        said.append(str(message))
        if len(said) == 1:
            nodes.kill_node("blind")
            nodes.kill_node("b")
        else:
            nodes.add_node("late")

    said = []
    warnings.simplefilter("always", CodeclabWarning)
    warnings.showwarning = show
    with cluster.join(nodes.address) as joined:
        Path("log").write_text("a file that grows")
        joined.check_visible(["log"], writes_to=["out"])
        Path("log").write_text("a file that grows while the work goes on")
        with joined.workers(lambda: None) as pool:
            assert sorted(pool.map(work, [0, 1], on_report)) == [0, 1]
    assert [messages[1:] for messages in reports.values()] == [[cluster.RESTARTED, "late"]] * 2
    assert said[0].startswith("node blind: does not share out with this machine")
    assert said[1:] == ["ray: no node has 1 CPU(s); waiting for one to join, or for Ctrl-C"]
    assert os.listdir() == ["log"]


def test_nodes_die_and_join_and_a_late_one_is_checked(nodes):
    assert nodes.run(check_coming_and_going) == (0, "", "")


def check_addresses(nodes):
    def refusal(address):
        with pytest.raises(CodeclabError) as raised, cluster.join(address):
            pass
        return str(raised.value)

    assert "no cluster answers at 127.0.0.1:1 " in refusal("127.0.0.1:1")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as dashboard:
        threading.Thread(target=dashboard.handle_request).start()
        assert "another kind of server" in refusal(f"127.0.0.1:{dashboard.server_port}")
    os.environ["RAY_ADDRESS"] = "local"  # for which Ray would start a cluster
    assert refusal("auto").startswith("RAY_ADDRESS=local: is not the address")
    del os.environ["RAY_ADDRESS"]


def check_refusals(nodes):
    def refusal(*paths, writes_to=()):
        refused = pytest.raises(CodeclabError, match=r"^node odd: [^\n]*$")
        with refused as raised, cluster.join("auto") as joined:
            joined.check_visible(paths, writes_to, gpus=1)
        return str(raised.value)

    import ray

    check_addresses(nodes)
    # With a connection of the program's own, which must stay as it is.
    ray.init("auto", log_to_driver=False)
    with pytest.raises(CodeclabError, match=r"connected to the cluster at .* already"):
        cluster.join("127.0.0.1:1").__enter__()

    assert "cannot see local/clips (it looked for local/clips/1/a.wav)" in refusal("local/clips")
    assert "does not share local with" in refusal("owner/model", writes_to=["local"])
    assert os.listdir("local") == ["clips"]

    shutil.copytree(codeclab.__path__[0], "first/codeclab")
    with open("first/codeclab/hosts.py", "a") as file:
        file.write("# another commit\n")
    assert f"another version of codeclab than this machine, in {Path.cwd()}/first" in refusal()

    Path("first/sitecustomize.py").write_text("import sys; sys.modules['codeclab'] = None")
    refused = pytest.raises(CodeclabError, match="node odd: has no codeclab")
    with refused, cluster.join("auto") as joined, joined.workers(lambda: None):
        pass
    shutil.rmtree("first")
    check_gpus(nodes)
    assert ray.is_initialized()


def check_gpus(nodes):
    """Another job holds one of two GPUs at first."""
    import ray
    from ray._raylet import GCS_AUTOSCALER_CLUSTER_CONFIG_KEY, GCS_AUTOSCALER_STATE_NAMESPACE
    from ray.core.generated.autoscaler_pb2 import ClusterConfig
    from ray.experimental import internal_kv

    other = ray.remote(num_gpus=1)(type("Other", (), {"ready": lambda self: None})).remote()
    ray.get(other.ready.remote())

    def work(state, task, report):
        report("begun")
        meet("gpus", 2)
        login = os.environ["AWS_ACCESS_KEY_ID"], os.getenv("AWS_SESSION_TOKEN")
        return node(), os.environ["CUDA_VISIBLE_DEVICES"], cluster.worker_cores(), login

    with cluster.join("auto") as joined, joined.workers(lambda: None) as pool:
        found = sorted(pool.map(work, [0, 1], lambda *_: ray.kill(other)))
    assert found == [("odd", gpu, 1, ("its own", None)) for gpu in "01"]

    # What an autoscaler publishes of the nodes that it may add.
    config = ClusterConfig(node_group_configs=[{"resources": {"GPU": 8}, "max_count": 2}])
    place = GCS_AUTOSCALER_CLUSTER_CONFIG_KEY, GCS_AUTOSCALER_STATE_NAMESPACE
    with cluster.join("auto") as joined:
        assert joined.most_gpus() == 2
        internal_kv._internal_kv_put(place[0], config.SerializeToString(), namespace=place[1])
        try:
            assert joined.most_gpus() == 8
        finally:
            internal_kv._internal_kv_del(place[0], namespace=place[1])


def test_a_node_that_lacks_the_files_or_the_code_is_refused_and_gpus_are_shared(nodes):
    Path("local/clips/1").mkdir(parents=True)
    Path("local/clips/1/a.wav").write_text("audio")
    path = os.pathsep.join([str(Path("first").absolute()), *sys.path[1:]])
    env = {"PYTHONPATH": path, "AWS_ACCESS_KEY_ID": "its own"}
    nodes.add_node("odd", cpus=2, gpus=2, env=env, hides=[Path("local").absolute()])
    nodes.run(check_refusals, env={"AWS_ACCESS_KEY_ID": "dummy", "AWS_SESSION_TOKEN": "dummy"})


SCRIPT = """
import os, pathlib, time
from codeclab import cluster

def work(state):
    pathlib.Path("working").write_text(f"/proc/{os.getpid()}")
    time.sleep(1000)

with cluster.join("auto") as joined, joined.workers(lambda: None) as pool:
    pool.call(work)
"""


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (2, 15))]
)
def test_no_worker_outlives_the_driver(nodes, number):
    driver = nodes.start("-c", SCRIPT)
    process = wait_until(lambda: Path("working").exists() and Path("working").read_text())
    assert nodes.actors() >= 1
    nodes.send_signal(driver, number)
    assert nodes.wait(driver).status == -number
    wait_until(lambda: not nodes.actors())
    waits = f"import os, time\nwhile os.path.exists({process!r}): time.sleep(0.05)"
    assert nodes.python("-c", waits).status == 0


def check_stores_and_threads(nodes):
    import fsspec
    from moto.server import ThreadedMotoServer

    def work(state):
        import fsspec
        import jax

        jax.numpy.ones(3).block_until_ready()
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        return fsspec.filesystem("s3").cat("bucket/in/a.txt"), names.count("tf_XLAEigen\n")

    ThreadedMotoServer("127.0.0.1", 5555, verbose=False).start()
    store = fsspec.filesystem("s3")
    store.mkdir("bucket")
    store.pipe("bucket/in/a.txt", b"audio")
    with cluster.join("auto") as joined:
        joined.check_visible(["s3://bucket/in"], writes_to=["s3://bucket/out"])
        with joined.workers(lambda: None) as pool:
            assert pool.call(work) == (b"audio", 1)
        with pytest.raises(CodeclabError, match="does not share memory://out"):
            joined.check_visible([], writes_to=["memory://out"])
    store.invalidate_cache()
    assert store.find("bucket") == ["bucket/in/a.txt"]


@pytest.mark.exhaustive
def test_workers_reach_the_drivers_store_and_xla_keeps_to_their_cores(nodes):
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
    place = {"AWS_ENDPOINT_URL": "http://127.0.0.1:5555", "AWS_DEFAULT_REGION": "us-east-1"}
    nodes.run(check_stores_and_threads, env=keys | place)


def check_waiting_and_failing_starts(nodes):
    import ray

    ray.init("auto", log_to_driver=False)
    other = ray.remote(num_cpus=1)(type("Other", (), {"ready": lambda self: None}))
    others = [other.remote(), other.remote()]
    ray.get([other.ready.remote() for other in others])

    def show(message, *_):
        said.append(str(message))
        ray.kill(others.pop())

    def refuse():
        raise StoreError("model: cannot be read; check it")

    said = []
    warnings.simplefilter("always", CodeclabWarning)
    warnings.showwarning = show
    with cluster.join("auto") as joined:
        with joined.workers(refuse) as pool, pytest.raises(StoreError, match=r"^model: cannot"):
            pool.call(id)
        crashes = pytest.raises(CodeclabError, match="workers in a row died as they started")
        with joined.workers(lambda: os._exit(1)) as pool, crashes:
            pool.call(id)
    assert said == ["ray: other jobs fill the cluster; waiting for 1 CPU(s), or for Ctrl-C"]


@pytest.mark.exhaustive
def test_a_full_cluster_is_waited_for_and_a_setup_that_fails_ends_the_work(nodes):
    nodes.run(check_waiting_and_failing_starts)
