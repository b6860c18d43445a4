"""Overlays a saliency map on a game screen, as in Figure 2 of Wang et al. (2016)."""

import cv2
import numpy as np

from deep_q_rl.envs.preprocessing import preprocess_frame

# Their product is the number of colors, which share a GIF's 256 with the game's colors.
_GRAY_LEVELS, _HEAT_LEVELS = 8, 12
_MAX_GRAY = 170
_HEAT_COLOR = np.array([255, 40, 0])
_SATURATION_PERCENTILE = 99.8


def find_visible_rows(screen_shape: tuple[int, ...], resize_method: str) -> slice:
    """Return the rows of the screen that preprocessing keeps."""
    height, width = screen_shape[:2]
    row_indices = np.arange(height, dtype=np.uint8)[:, None].repeat(width, axis=1)
    row_centers = preprocess_frame(row_indices, row_indices, resize_method)[:, 0] + 0.5
    margin = (row_centers[-1] - row_centers[0]) / (len(row_centers) - 1) / 2
    return slice(
        max(0, round(row_centers[0] - margin)), min(height, round(row_centers[-1] + margin))
    )


def overlay_saliency(screen: np.ndarray, saliency: np.ndarray, resize_method: str) -> np.ndarray:
    """Return `screen`, uint8 (height, width, 3), in gray with `saliency` in red.

    `saliency` has shape (phi_length, 84, 84). The opacity is the square of the largest value over
    the frames, relative to the peak of this map.
    """
    rows, heat = find_visible_rows(screen.shape, resize_method), np.zeros(screen.shape[:2])
    pixel_saliency = saliency.max(axis=0)
    peak = np.percentile(pixel_saliency, _SATURATION_PERCENTILE) or pixel_saliency.max() or 1
    heat[rows] = cv2.resize(pixel_saliency / peak, heat[rows].shape[::-1])
    opacity = _quantize(heat.clip(0, 1) ** 2, _HEAT_LEVELS)[..., None]
    gray = _quantize(cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) / 255, _GRAY_LEVELS)[..., None]
    overlay: np.ndarray = (1 - opacity) * _MAX_GRAY * gray + opacity * _HEAT_COLOR
    return overlay.round().astype(np.uint8)


def _quantize(values: np.ndarray, level_count: int) -> np.ndarray:
    """Round `values` in [0, 1] to `level_count` evenly spaced levels."""
    return np.round(values * (level_count - 1)) / (level_count - 1)
