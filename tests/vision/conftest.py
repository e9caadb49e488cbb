import importlib
import os

import pytest


@pytest.fixture(scope="session")
def mx():
    """MLX. Without it the test is skipped, except in CI, where it fails."""
    if os.environ.get("CI"):
        return importlib.import_module("mlx.core")
    return pytest.importorskip("mlx.core", exc_type=ImportError)
