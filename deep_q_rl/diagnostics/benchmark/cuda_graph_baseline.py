"""The GPU baseline: PyTorch with CUDA graphs, TF32, replay on the device and threaded emulators.

Like the CPU baseline, it does the arithmetic of learning and none of the bookkeeping.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv

from deep_q_rl.config import Settings
from deep_q_rl.diagnostics.benchmark.pytorch_baseline import PyTorchLearner
from deep_q_rl.diagnostics.benchmark.workloads import Trajectory, get_steps_per_call
from deep_q_rl.networks.spec import NetworkSpec

_WARM_UP_CALLS = 3


def _capture_cuda_graph(function: Callable[[], Any]) -> Callable[[], Any]:
    """Return a function that replays the kernels of `function`, and returns its output tensor."""
    matmul_options = torch.backends.cuda.matmul
    previous_allow_tf32, matmul_options.allow_tf32 = matmul_options.allow_tf32, True
    torch.backends.cudnn.benchmark = True
    # Lazy initialization cannot be captured, and PyTorch requires it to run on a side stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(_WARM_UP_CALLS):
            function()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = function()
    matmul_options.allow_tf32 = previous_allow_tf32

    def replay_graph() -> Any:
        graph.replay()
        return output

    return replay_graph


class CudaGraphBaseline:
    """The counterparts of `DQNWorkload.train` and `update`, with `settings.num_envs` envs.

    With `device` "cpu", which is for testing, the same operations run without graphs.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        settings: Settings,
        trajectory: Trajectory,
        device: str,
        num_threads: int,
    ) -> None:
        self._settings, self._device, self._num_actions = settings, device, spec.num_actions
        num_envs = settings.num_envs
        self._learner = PyTorchLearner(spec, settings, device, is_capturable=device == "cuda")
        self._replay_frames = torch.tensor(
            np.stack([step.frame for _, step in trajectory]), device=device
        )
        self._frame_offsets = torch.tensor(self._learner.frame_offsets, device=device)
        self._states = torch.zeros((num_envs, *spec.state_shape), dtype=torch.uint8, device=device)
        self._envs = AtariVectorEnv(
            settings.rom, num_envs, num_threads=min(num_envs, num_threads), stack_num=1
        )
        self._envs.reset(seed=0)
        self._rng, self._step_count = np.random.default_rng(0), 0
        self._launch_update: Callable[[], Any] = self._sample_and_update
        self._launch_policy: Callable[[], Any] = lambda: self._learner.select_actions(self._states)
        if device == "cuda":
            self._launch_update = _capture_cuda_graph(self._launch_update)
            self._launch_policy = _capture_cuda_graph(self._launch_policy)

    def train(self) -> int:
        """Train for `get_steps_per_call` steps or more. Return their count."""
        start_step = self._step_count
        while self._step_count < start_step + get_steps_per_call(self._settings.num_envs):
            self._run_iteration()
        return self._step_count - start_step

    def update(self) -> int:
        """Sample one minibatch and run one gradient update. Return the update count, 1."""
        self._launch_update().item()  # Synchronizes with the device.
        return 1

    def _run_iteration(self) -> None:
        """Step every env, with the updates that are due queued while the emulators run."""
        settings, previous_step = self._settings, self._step_count
        actions = self._launch_policy().cpu().numpy()
        is_random = self._rng.random(len(actions)) < settings.epsilon_start
        actions[is_random] = self._rng.integers(self._num_actions, size=is_random.sum())
        self._envs.send(actions)
        self._step_count += settings.num_envs
        for step in range(previous_step, self._step_count):
            if step % settings.update_frequency == 0:
                self._launch_update()
        frames = torch.from_numpy(self._envs.recv()[0]).to(self._device)
        self._states[:, :-1], self._states[:, -1:] = self._states[:, 1:].clone(), frames
        start = previous_step % (len(self._replay_frames) - len(frames) + 1)
        self._replay_frames[start : start + len(frames)] = frames[:, 0]

    def _sample_and_update(self) -> Any:
        max_start = len(self._replay_frames) - self._learner.frame_offsets.max().item()
        starts = torch.randint(max_start, (self._settings.batch_size, 1, 1), device=self._device)
        return self._learner.update(self._replay_frames[starts + self._frame_offsets])
