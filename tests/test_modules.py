import importlib
import sys
import threading
import time

from codeclab.modules import if_imported


def test_a_module_that_another_thread_is_importing_is_given_whole(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(0.2)\nNA = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert if_imported("slow_to_import") is None
    threading.Thread(target=importlib.import_module, args=["slow_to_import"]).start()
    while "slow_to_import" not in sys.modules:
        time.sleep(0.001)
    assert if_imported("slow_to_import").NA == 1
