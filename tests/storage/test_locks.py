import errno
import fcntl
import signal

import pytest

from codeclab.storage.locks import BusyError, file_lock
from tests import support


def test_a_lock_has_one_holder_and_leaves_no_file(tmp_path):
    path = tmp_path / "new" / ".lock"
    with file_lock(path, "busy") as held:
        assert held
        for _ in range(2):  # a refusal must not free the lock
            with pytest.raises(BusyError, match="wait for it"), file_lock(path, "wait for it"):
                pass
    assert not path.exists()


def test_a_killed_holder_is_no_obstacle(tmp_path):
    path = tmp_path / ".lock"
    code = (
        "import os, pathlib, sys; from codeclab.storage.locks import file_lock\n"
        "with file_lock(pathlib.Path(sys.argv[1]), ''): os.kill(os.getpid(), 9)"
    )
    assert support.python("-c", code, path).status == -signal.SIGKILL
    with file_lock(path, "busy") as held:
        assert held


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_the_block_runs_unlocked(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", flock)
    path = tmp_path / ".lock"
    path.write_text("1\nanother-host\n")  # the marker of a job that its time limit ended
    with file_lock(path, "busy") as held, file_lock(path, "busy") as also_held:
        assert (held, also_held) == (False, False)
    assert not list(tmp_path.iterdir())
