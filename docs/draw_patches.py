"""Draws patches.png: the patches of one state that remain after deduplicating a minibatch."""

import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deep_q_rl.diagnostics.benchmark.workloads import generate_random_steps
from deep_q_rl.envs.config import EnvConfig

RECEPTIVE_FIELDS = [(8, 4), (20, 8), (36, 8)]  # Each layer's (size, stride), in pixels.

figure, axes_grid = plt.subplots(2, 4, figsize=(9, 5), layout="constrained")
for (screen_axes, *layer_axes), rom in zip(axes_grid, ("breakout", "seaquest"), strict=True):
    trajectory = itertools.islice(generate_random_steps(EnvConfig(rom)), 3000)
    frames = np.stack([step.frame for _, step in trajectory])
    states = frames[np.random.default_rng(0).integers(2996, size=(32, 1)) + np.arange(4)]
    screen_axes.imshow(states[-1].max(0), cmap="gray")
    screen_axes.set(title="The batch's last state", ylabel=rom.title(), xticks=[], yticks=[])
    for layer_number, (axes, (size, stride)) in enumerate(
        zip(layer_axes, RECEPTIVE_FIELDS, strict=True), 1
    ):
        all_patches = sliding_window_view(states, (4, size, size), (1, 2, 3))
        patches = all_patches[:, 0, ::stride, ::stride]
        first_indices: dict[bytes, tuple[int, ...]] = {}
        is_first = np.zeros(patches.shape[:3], bool)
        for index in np.ndindex(is_first.shape):
            is_first[index] = first_indices.setdefault(patches[index].tobytes(), index) == index
        axes.pcolormesh(
            0.1 + 0.5 * is_first[-1, ::-1], cmap="Oranges", vmin=0, vmax=1, ec="w", lw=1
        )
        axes.set(title=f"Layer {layer_number}", aspect=1, xticks=[], yticks=[])
        axes.set_xlabel(f"{is_first.mean():.0%} of the batch is computed")
figure.suptitle("Only the dark patches are new: the rest have been seen in this batch of 32")
figure.savefig(Path(__file__).with_name("patches.png"), dpi=100)
