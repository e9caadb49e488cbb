import gc
import os
import re
import warnings
from pathlib import Path

import hypothesis
import jax
import pytest

import codeclab
from codeclab.models import registry
from codeclab.runtime import slots
from codeclab.storage.hub import HubUnreachableError
from tests import support

_OPTIMISED = ("optimised", "slow", "published", "exhaustive")

gc.set_threshold(50_000)  # tracing makes so many objects that collecting took a tenth of the time
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
jax.config.update("jax_num_cpu_devices", 8)
# Stand-in weights and compiled programs are shared by workers, subprocesses and later runs.
os.environ["CODECLAB_CACHE"] = str(support.CACHE)
# Splitting a program to compile it on several cores doubles the work, and each worker has one.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
if (worker := os.getenv("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # XLA's and torch's threads spin while they wait, so workers that share cores slow each other.
    cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: count] or cores)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """pesq takes a C compiler to install, so tests that lack it are skipped."""
    try:
        return (yield)
    except (ImportError, codeclab.CodeclabError) as error:
        if re.match("pesq: cannot be imp|No module named 'pesq'", str(error)):
            pytest.skip("needs the metrics extra")
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, only a `skipif` mark may skip a test, so that none is lost for want of a package."""
    report = yield
    is_excused = item.get_closest_marker("skipif") or (
        item.get_closest_marker("published") and os.getenv("CODECLAB_NO_HUB")
    )
    if report.skipped and os.getenv("CI") and not is_excused:
        report.outcome, report.longrepr = "failed", f"CI may not skip this: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True, scope="module")
def _room_for_programs():
    """Compiled programs take memory mappings, and XLA aborts at Linux's limit of 65,530."""
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def _keep_registered_models():
    """A test that runs an example's file again replaces the classes that other tests imported."""
    registered = dict(registry._registered)
    yield
    registry._registered.update(registered)


@pytest.fixture(autouse=True)
def _few_steps_for_a_stream(request, monkeypatch):
    """A stream compiles each of its lengths of step when it is made. Most tests need only two."""
    if not request.node.get_closest_marker("exhaustive"):
        monkeypatch.setattr(slots, "LONG_STEPS_ALONE", (8,))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Most tests compute so little that XLA's optimiser would take most of their time."""
    marks = {mark.name for mark in item.iter_markers()}
    is_quick = "quick_compiles" in marks or marks.isdisjoint(_OPTIMISED)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(int(is_quick))  # for subprocesses
    jax.config.update("jax_disable_most_optimizations", is_quick)
    return (yield)


@pytest.fixture(scope="session")
def tiny_folder():
    return support.stand_in("qwen-tiny")


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return codeclab.load(tiny_folder, mesh=1)


@pytest.fixture(scope="session")
def mimi():
    """The published model."""
    try:
        return codeclab.load("mimi", mesh=1)
    except HubUnreachableError as error:
        pytest.skip(f"the hub does not serve the published weights: {error}")


@pytest.fixture(scope="session")
def speech():
    return support.speech()


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and give its status, output and messages."""
    from codeclab.cli import main

    def run(*args):
        try:
            with warnings.catch_warnings():
                status = main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
        return support.Result(status, *capsys.readouterr())

    return run
