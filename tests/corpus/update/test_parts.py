"""Parts that meet shards of another transform, such as those of an update that was given up."""

import pytest

import codeclab
from codeclab.corpus.job import finish, shard_plans
from codeclab.errors import CodeclabWarning
from tests.corpus.making import plain
from tests.corpus.update.test_tables_of_cases import run


def divided_by(divisor, has_version=False):
    version = f"v{divisor}" if has_version else None
    return {"transform": lambda audio, row: audio / divisor, "transform_version": version}


@pytest.mark.parametrize("has_version", [False, True])
def test_shards_of_another_transform_are_not_committed(clips, tmp_path, has_version):
    out, edited = tmp_path / "out", divided_by(8, has_version)
    before = plain(run(clips, out, **divided_by(2, has_version)))
    run(clips, out, update=True, part="0/2", **divided_by(4, has_version))
    with pytest.warns(CodeclabWarning, match="not committed"):
        waiting = run(clips, out, update=True, part="1/2", **edited)
    assert (plain(waiting), waiting.summary.missing) == (before, 2)
    updated = run(clips, out, update=True, part="0/2", **edited)
    assert plain(updated) == plain(run(clips, tmp_path / "fresh", **edited))


def test_parts_that_always_pass_update_finish_a_new_corpus(clips, tmp_path):
    for part in ("0/2", "1/2"):
        corpus = run(clips, tmp_path / "out", update=True, part=part, **divided_by(2))
    assert plain(corpus) == plain(run(clips, tmp_path / "fresh", **divided_by(2)))


def test_one_host_takes_over_from_an_update_with_other_flags(clips, tmp_path):
    run(clips, tmp_path / "out")
    run(clips, tmp_path / "out", update=True, part="0/2", channel=1)
    updated = run(clips, tmp_path / "out", update=True, channel=0)
    assert plain(updated) == plain(run(clips, tmp_path / "fresh", channel=0))


def test_a_part_notices_that_its_shards_came_after_the_commit(clips, tmp_path, monkeypatch):
    out = tmp_path / "out"
    run(clips, out, **divided_by(2, True))
    run(clips, out, update=True, part="0/2", **divided_by(4, True))
    finish_now = finish.finish

    def after_another_update(*arguments):
        monkeypatch.undo()
        # It stands for a commit by another part, and so must not meet this part's lock.
        for lock in out.glob(".part-*.lock"):
            lock.unlink()
        run(clips, out, update=True, **divided_by(4, True))
        return finish_now(*arguments)

    monkeypatch.setattr(finish, "finish", after_another_update)
    with pytest.raises(codeclab.CodeclabError, match="run the update once more"):
        run(clips, out, update=True, part="0/2", **divided_by(8, True))


@pytest.mark.parametrize("has_version", [False, True])
def test_parts_that_start_together_must_have_one_transform(
    clips, tmp_path, monkeypatch, has_version
):
    run(clips, tmp_path / "out", part="0/2", **divided_by(2, has_version))
    monkeypatch.setattr(shard_plans, "_another_parts_shard", lambda run, plan: [])  # none yet
    with pytest.raises(codeclab.CodeclabError, match="2 shards with another transform"):
        run(clips, tmp_path / "out", part="1/2", **divided_by(4, has_version))
