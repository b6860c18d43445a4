from unittest import mock

import pytest

from deep_q_rl.networks.registry import NETWORKS
from deep_q_rl.utils import user_modules


@pytest.fixture(autouse=True)
def restore_registry(monkeypatch):
    """Undo each test's registrations and imports."""
    monkeypatch.setattr(user_modules, "_imported_paths", [])
    with mock.patch.dict(NETWORKS):
        yield
