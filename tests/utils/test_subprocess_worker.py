"""The Windows cases simulate the behavior that CPython's subprocess module documents."""

import errno
import subprocess
import sys
from unittest import mock

import pytest

from deep_q_rl import UserError
from deep_q_rl.utils.subprocess_worker import SubprocessWorker, WorkerDiedError

CREATE_NEW_PROCESS_GROUP = 0x200


@pytest.fixture
def windows_popen(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", CREATE_NEW_PROCESS_GROUP, False)
    monkeypatch.setattr(subprocess, "Popen", mock.MagicMock())
    return subprocess.Popen


def test_windows_worker_gets_own_process_group(windows_popen):
    SubprocessWorker("emulator", list)
    assert windows_popen.call_args.kwargs["creationflags"] == CREATE_NEW_PROCESS_GROUP


def test_windows_rejects_inherited_descriptors(windows_popen):
    with pytest.raises(UserError, match="actor-learner processes are not supported on Windows"):
        SubprocessWorker("actor-learner", list, [3])
    windows_popen.assert_not_called()


def test_windows_broken_pipe_is_reported_as_dead_worker(windows_popen, tmp_path):
    process = windows_popen.return_value
    process.stdin.flush.side_effect = OSError(errno.EINVAL, "Invalid argument")
    with (tmp_path / "empty").open("w+b") as process.stdout, pytest.raises(WorkerDiedError):
        SubprocessWorker("emulator", list).call_wait()
