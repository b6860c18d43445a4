"""Converts emulator screens to the network's 84x84 input frames."""

import cv2
import numpy as np

from deep_q_rl.networks.spec import FRAME_SIZE

_BOTTOM_CROP_ROWS = 8


def preprocess_frame(
    screen: np.ndarray, previous_screen: np.ndarray, resize_method: str
) -> np.ndarray:
    """Max-pool two grayscale screens, uint8 (height, width), and resize to uint8 (84, 84).

    Max-pooling keeps sprites that are drawn on alternate frames. "scale" resizes the whole screen;
    "crop" keeps the aspect ratio and crops rows. As in the 2015 program, both interpolate with
    OpenCV's bilinear, without antialiasing. "area" resizes the whole screen by area averaging, as
    Gymnasium and Dopamine do.
    """
    max_pooled = np.maximum(screen, previous_screen)
    if resize_method != "crop":
        interpolation = cv2.INTER_AREA if resize_method == "area" else cv2.INTER_LINEAR
        return cv2.resize(max_pooled, (FRAME_SIZE, FRAME_SIZE), interpolation=interpolation)
    height = round(screen.shape[0] * FRAME_SIZE / screen.shape[1])
    resized = cv2.resize(max_pooled, (FRAME_SIZE, height), interpolation=cv2.INTER_LINEAR)
    return resized[-FRAME_SIZE - _BOTTOM_CROP_ROWS : -_BOTTOM_CROP_ROWS]
