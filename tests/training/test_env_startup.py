"""Starting many emulators reports progress, and can be interrupted."""

from deep_q_rl import Observer, resume
from deep_q_rl.training import trainer

from helpers.runs import read_checkpoint, stop_after, train


class MessageRecorder(Observer):
    def __init__(self):
        self.progress_messages = []

    def message(self, text):
        if text.startswith("Starting emulators"):
            self.progress_messages.append(text)


def test_stop_request_cancels_emulator_startup(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_ENV_PROGRESS_INTERVAL_SECONDS", 0)
    stop_after(monkeypatch, 1)
    result = train(tmp_path, trunk="linear", num_envs=256, max_history=5120, steps_per_epoch=1024)
    assert (result.finished, result.steps) == (False, 0)

    stop_after(monkeypatch, 2)
    resume(tmp_path, observers=[recorder := MessageRecorder()])
    assert recorder.progress_messages == [f"Starting emulators: {count} of 256" for count in (2, 4)]
    assert read_checkpoint(tmp_path)["training"]["epoch_begun"] == 0
