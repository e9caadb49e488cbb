import os

import hypothesis
import jax
import pytest

import codeclab
from tests import support

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
jax.config.update("jax_num_cpu_devices", 8)
# Stand-in weights and compiled programs are shared by workers, subprocesses and later runs.
os.environ["CODECLAB_CACHE"] = str(support.CACHE)


@pytest.fixture(scope="session")
def tiny_folder():
    return support.stand_in("qwen-tiny")


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return codeclab.load(tiny_folder, mesh=1)


@pytest.fixture(scope="session")
def speech():
    return support.speech()


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and give its status, output and messages."""
    from codeclab.cli import main

    def run(*args):
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
        return support.Result(status, *capsys.readouterr())

    return run
