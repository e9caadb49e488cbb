import json
import os
import types

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from codeclab.runtime import mesh
from tests import support

COUNT_COMPILATIONS = """
import collections, json, sys
import jax, numpy as np, codeclab

events = collections.Counter()
jax.monitoring.register_event_listener(lambda name, **_: events.update([name.split("/")[-1]]))
jax.monitoring.register_event_duration_secs_listener(
    lambda name, _, **__: events.update([name.split("/")[-1]])
)
jax.jit(lambda x: x + 1)(1)  # in a notebook, something has been compiled before
events.clear()
tok = codeclab.load(sys.argv[1])
lengths = np.r_[100:15_000:16, 16_000:490_000:7_000]
assert len(set(lengths)) == 1000
wave = np.zeros(24000 * 52, np.float32)
for length in [*lengths[:: int(sys.argv[2])], *range(24000 * 41, len(wave), 15000)]:
    tok.encode(wave[:length], 24000)
tok.encode_batch([wave[:length] for length in lengths[::10]], 24000)
print(json.dumps(events))
"""


@pytest.mark.exhaustive
def test_a_thousand_lengths_compile_few_programs_and_only_once(tiny_folder, tmp_path):
    def count(stride):
        environment = os.environ | {"CODECLAB_CACHE": str(tmp_path)}
        result = support.python("-c", COUNT_COMPILATIONS, tiny_folder, stride, env=environment)
        assert result.status == 0, result.err
        assert "cpu_aot_loader" not in result.err
        return json.loads(result.out)

    first, second = count(1), count(50)
    assert 5 <= first["cache_misses"] == first["backend_compile_duration"] <= 16
    assert "cache_misses" not in second
    assert second["cache_hits"] == second["backend_compile_duration"]


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_cache_of_the_user_is_left_alone(tiny_folder, tmp_path):
    script = (
        "import sys, jax, codeclab; codeclab.load(sys.argv[1]); "
        "print(jax.config.jax_compilation_cache_dir, "
        "jax.config.jax_persistent_cache_min_compile_time_secs)"
    )
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    assert support.python("-c", script, tiny_folder, env=environment).out == f"{tmp_path} 1.0\n"


COMPILE_TWO = """
import sys, jax
from codeclab.runtime.compile_cache import enable_compile_cache

written = []
sys.addaudithook(lambda name, x: name == "open" and "w" in str(x[1]) and written.append(x[0]))
enable_compile_cache()
jax.jit(lambda x: x + 1)(1), jax.jit(lambda x: x * 2)(1)
in_place = [path for path in written if str(path).endswith("-cache")]
print(jax.config.jax_persistent_cache_enable_xla_caches, in_place)
"""


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_entries_are_written_whole_and_damaged_or_old_ones_go(tmp_path):
    def compile_and_list():
        environment = os.environ | {"CODECLAB_CACHE": str(tmp_path)}
        assert support.python("-c", COMPILE_TWO, env=environment) == (0, "none []\n", "")
        return sorted(tmp_path.glob("programs/*"))

    cut, sound = compile_and_list()
    half = cut.stat().st_size // 2
    os.truncate(cut, half)
    oldest = sound.with_name("x-cache")
    oldest.touch()
    os.truncate(oldest, 2 << 30)  # takes no space on the disk
    os.utime(oldest, (1, 1))
    os.utime(sound, (1000, 1000))
    assert compile_and_list() == [cut, sound]
    assert cut.stat().st_size > half
    assert sound.stat().st_mtime == 1000


@pytest.mark.parametrize(
    ("platform", "chips", "is_cached"),
    [("tpu", [0, 1], True), ("gpu", [1], True), ("tpu", [1], False)],
)
def test_tpu_chips_without_the_first_get_no_cached_programs(
    monkeypatch, platform, chips, is_cached
):
    monkeypatch.setattr(mesh, "Mesh", lambda *_, **__: None)
    try:
        mesh.arrange([types.SimpleNamespace(platform=platform, id=chip) for chip in chips])
        assert jax.config.jax_enable_compilation_cache == is_cached
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
        compilation_cache.reset_cache()
