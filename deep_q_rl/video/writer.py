"""Encodes rendered steps as a GIF or an MP4 that plays in real time."""

import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from deep_q_rl.errors import UserError
from deep_q_rl.storage import files
from deep_q_rl.video.recorder import FRAMES_PER_SECOND, StepRecord
from deep_q_rl.video.renderer import FrameRenderer, get_palette_colors

DEFAULT_GIF_SECONDS = 20
MAX_GIF_SECONDS = 60
"""The limit at scale 1. Pillow keeps all of a GIF's images in memory."""
_MIN_FRAMES_PER_GIF_IMAGE = 4  # Browsers slow down a GIF whose delays are too short.


def resolve_video_duration(path: Path, seconds: float, scale: int) -> float:
    """Validate `path` and `seconds`, and return the seconds to record, or 0 for no limit.

    `seconds=0` selects the format's default.
    """
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise UserError(f"--video must name a .gif or .mp4 file, got {path}")
    if path.is_dir():
        raise UserError(f"--video must name a file, but {path} is a directory")
    if not _is_gif(path):
        return seconds
    max_seconds = MAX_GIF_SECONDS / scale**2
    if seconds > max_seconds:
        raise UserError(
            f"--seconds must be at most {max_seconds:.3g} for a GIF at --scale {scale}, "
            f"got {seconds:g}; an .mp4 has no limit"
        )
    return seconds or min(DEFAULT_GIF_SECONDS, max_seconds)


def write_video(
    path: Path, records: Iterable[StepRecord], renderer: FrameRenderer, frame_skip: int
) -> None:
    """Atomically write `records` in the format of `path`'s suffix, creating its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.atomic_write(path) as file:
        (_write_gif if _is_gif(path) else _write_mp4)(file, records, renderer, frame_skip)


def _is_gif(path: Path) -> bool:
    return path.suffix.lower() == ".gif"


def _write_mp4(
    file: IO[bytes], records: Iterable[StepRecord], renderer: FrameRenderer, frame_skip: int
) -> None:
    import av

    with av.open(file, "w", format="mp4") as container:
        # H.264 with 4:2:0 chroma plays in browsers and presentation software.
        options = {"crf": "18", "preset": "veryfast"}
        stream = container.add_stream("libx264", Fraction(FRAMES_PER_SECOND, frame_skip), options)
        codec = stream.codec_context
        (codec.width, codec.height), codec.pix_fmt = renderer.size, "yuv420p"
        for record in records:
            container.mux(stream.encode(av.VideoFrame.from_image(renderer.render(record))))
        container.mux(stream.encode())


def _write_gif(
    file: IO[bytes], records: Iterable[StepRecord], renderer: FrameRenderer, frame_skip: int
) -> None:
    stride = math.ceil(_MIN_FRAMES_PER_GIF_IMAGE / frame_skip)
    sampled_records = list(records)[::stride]
    # With a global palette, each image stores only the pixels that changed.
    palette = _build_palette(sampled_records)
    first_image, *other_images = (
        renderer.render(record).quantize(palette=palette, dither=Image.Dither.NONE)
        for record in sampled_records
    )
    # GIF delays are in centiseconds. Rounding the timestamps, not the delays, avoids drift.
    frame_indices = np.arange(len(sampled_records) + 1) * stride * frame_skip
    timestamps = (frame_indices * 100 / FRAMES_PER_SECOND).round()
    durations_ms = (10 * np.diff(timestamps)).astype(int).tolist()
    first_image.save(
        file, "GIF", save_all=True, append_images=other_images, duration=durations_ms, loop=0
    )


def _build_palette(records: list[StepRecord]) -> Image.Image:
    colors: set[Any] = {tuple(color) for color in get_palette_colors().tolist()}
    for record in records:
        for screen in record.screen, *record.saliency_overlays:
            colors.update(
                color for _, color in Image.fromarray(screen).getcolors(screen.size) or []
            )
    # Color averaging can exceed a GIF's 256 colors. One index is reserved for unchanged pixels.
    return Image.fromarray(np.array([sorted(colors)], np.uint8)).quantize(
        255, Image.Quantize.MEDIANCUT
    )
