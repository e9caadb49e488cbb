import shutil

import pytest

import codeclab
from tests.test_docs import desk  # noqa: F401


@pytest.fixture
def speech_folder(tmp_path, monkeypatch):
    """Work in a folder that has `speech/`, as the manual's pages assume."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(codeclab.sample_speech(), "speech")


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    """The library, with a cache of the test's own, and sending no counts of downloads."""
    module = pytest.importorskip("datasets")
    monkeypatch.setattr(module.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setattr(module.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return module


@pytest.fixture
def transformers():
    """The library, if all that its `Trainer` needs is there."""
    pytest.importorskip("torch")
    pytest.importorskip("accelerate")
    return pytest.importorskip("transformers")
