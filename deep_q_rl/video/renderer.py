"""Renders a step as an image: the game screen on the left, the network's outputs on the right."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from deep_q_rl.video.recorder import VALUE_HISTORY_STEPS, StepRecord

Color = tuple[int, int, int]
BACKGROUND_COLOR = (255, 255, 255)
TEXT_COLOR = (30, 30, 30)
MUTED_COLOR = (105, 105, 105)
GRID_COLOR = (215, 215, 215)
SERIES_COLOR = (86, 156, 204)
HIGHLIGHT_COLOR = (213, 94, 0)

# Pixels at scale 1. Even values align the screen's pixels with an MP4's 2x2 chroma blocks.
_WIDTH, _MARGIN, _HEADER_HEIGHT, _SCREEN_ZOOM = 760, 12, 40, 2
_PANEL_LEFT, _BARS_LEFT, _PANEL_RIGHT = 350, 466, _WIDTH - _MARGIN
_PLOT_TOP, _MIN_PLOT_HEIGHT, _PLOT_TABLE_GAP = 66, 66, 38
_VALUE_LABEL_WIDTH, _MAX_ROW_HEIGHT = 50, 36


class _Axis:
    """Maps values linearly to pixels. The range includes 0 and never shrinks, to avoid jitter."""

    def __init__(self, start_pixel: float, end_pixel: float) -> None:
        self._start_pixel, self._end_pixel = start_pixel, end_pixel
        self.low = self.high = 0.0

    def expand_range(self, *values: float) -> None:
        self.low, self.high = (
            -_round_up_to_tick(-min(self.low, *values)) or 0.0,
            _round_up_to_tick(max(self.high, *values)),
        )

    def to_pixel(self, value: float) -> float:
        fraction = (value - self.low) / (self.high - self.low or 1)
        return self._start_pixel + fraction * (self._end_pixel - self._start_pixel)


def _round_up_to_tick(value: float) -> float:
    if not 0 < value < math.inf:
        return 0.0
    exponent = math.floor(math.log10(value))
    ticks = (float(f"{mantissa}e{exponent}") for mantissa in (1, 1.5, 2, 3, 5, 7, 10, 15))
    return next(tick for tick in ticks if tick >= value)


def _format_value(value: float, sign: str = "") -> str:
    """Format with four digits, for a constant column width. `sign` is a format spec's sign."""
    magnitude = abs(value)
    decimals = sum(magnitude < limit for limit in (10, 100, 1000))
    text = f"{value:{sign}z.{decimals}f}" if magnitude < 1e5 else f"{value:{sign}.0e}"
    return text.replace("-", "\N{MINUS SIGN}")


class FrameRenderer:
    """Renders StepRecords as RGB images of `size`, (width, height) in pixels.

    Axis ranges persist between calls, and cover every record rendered so far. Each of
    `saliency_titles` adds a panel on the right, for one of a record's `saliency_overlays`.
    """

    def __init__(
        self,
        title: str,
        action_names: Sequence[str],
        screen_shape: Sequence[int],
        scale: int,
        is_actor_critic: bool = False,
        saliency_titles: Sequence[str] = (),
    ) -> None:
        self._is_actor_critic, self._saliency_titles = is_actor_critic, saliency_titles
        self._title, self._action_names, self._scale = title, action_names, scale
        self._panel_bottom = _HEADER_HEIGHT + _SCREEN_ZOOM * screen_shape[0]
        self._saliency_panel_width = _SCREEN_ZOOM * screen_shape[1] + _MARGIN
        width = _WIDTH + self._saliency_panel_width * len(saliency_titles)
        self.size = width * scale, (self._panel_bottom + _MARGIN) * scale
        max_table_height = self._panel_bottom - _PLOT_TOP - _MIN_PLOT_HEIGHT - _PLOT_TABLE_GAP
        self._row_height = min(_MAX_ROW_HEIGHT, max_table_height // len(action_names))
        self._table_top = self._panel_bottom - self._row_height * len(action_names)
        font_path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
        self._small_font = ImageFont.truetype(font_path, 12 * scale)
        self._large_font = ImageFont.truetype(font_path, 16 * scale)
        self._axes: dict[str, _Axis] = {}

    def render(self, record: StepRecord) -> Image.Image:
        """Draw the screen, the value history and one row of bars per action."""
        image = Image.new("RGB", self.size, BACKGROUND_COLOR)
        self._draw = ImageDraw.Draw(image)
        self._draw_screen(image, _MARGIN, record.screen)
        self._draw_text(_MARGIN, _HEADER_HEIGHT / 2, self._title, large=True)
        for index, title in enumerate(self._saliency_titles):
            left = _WIDTH + index * self._saliency_panel_width
            self._draw_screen(image, left, record.saliency_overlays[index])
            center = left + (self._saliency_panel_width - _MARGIN) / 2
            self._draw_text(center, _HEADER_HEIGHT / 2, title, MUTED_COLOR, "mm", large=True)
        progress = f"step {record.step:,}    score {record.score:,}"
        self._draw_text(_PANEL_RIGHT, _HEADER_HEIGHT / 2, progress, anchor="rm", large=True)

        action, q_values = record.action, record.q_values.astype(float)
        for row, name in enumerate(self._action_names):
            color = HIGHLIGHT_COLOR if row == action else TEXT_COLOR
            self._draw_text(_PANEL_LEFT, self._get_row_center(row), name, color)
        self._draw_text(_PANEL_LEFT, self._table_top - 14, "Action", MUTED_COLOR)
        self._draw_text(_PANEL_LEFT + 43, self._table_top - 14, "taken", HIGHLIGHT_COLOR)
        if record.value is None:
            self._draw_value_history("Largest Q(s, a)", record.value_history)
            self._draw_bars("Q(s, a)", q_values, _BARS_LEFT, _PANEL_RIGHT, action)
        elif self._is_actor_critic:
            self._draw_value_history("Value V(s)", record.value_history)
            self._draw_bars("Probability", np.exp(q_values), _BARS_LEFT, _PANEL_RIGHT, action)
        else:
            self._draw_value_history("Value V(s)", record.value_history)
            center, advantages = (_BARS_LEFT + _PANEL_RIGHT) / 2, q_values - record.value
            self._draw_bars("Advantage A", advantages, _BARS_LEFT, center - 6, action, "+")
            self._draw_bars("Q = V + A", q_values, center + 6, _PANEL_RIGHT, action)
        return image

    def _draw_screen(self, image: Image.Image, left: int, screen: np.ndarray) -> None:
        zoom = _SCREEN_ZOOM * self._scale
        zoomed_screen = Image.fromarray(screen.repeat(zoom, axis=0).repeat(zoom, axis=1))
        image.paste(zoomed_screen, (left * self._scale, _HEADER_HEIGHT * self._scale))

    def _draw_value_history(self, heading: str, values: Sequence[float]) -> None:
        axis = self._axes.setdefault(heading, _Axis(self._table_top - _PLOT_TABLE_GAP, _PLOT_TOP))
        axis.expand_range(*values)
        left, right = _PANEL_LEFT + 40, _PANEL_RIGHT - _VALUE_LABEL_WIDTH
        title = f"{heading}, last {VALUE_HISTORY_STEPS} steps"
        self._draw_text(_PANEL_LEFT, _HEADER_HEIGHT + 6, title, MUTED_COLOR)
        for tick in {axis.low, axis.high}:
            y = axis.to_pixel(tick)
            self._draw_rectangle(left, y, right, y + 1, GRID_COLOR)
            label = f"{tick:g}".replace("-", "\N{MINUS SIGN}")
            self._draw_text(left - 5, y, label, MUTED_COLOR, "rm")
        spacing = (right - left) / (VALUE_HISTORY_STEPS - 1)
        points = [
            ((right - lag * spacing) * self._scale, axis.to_pixel(value) * self._scale)
            for lag, value in enumerate(reversed(values))
        ]
        self._draw.line(points, SERIES_COLOR, 2 * self._scale, joint="curve")
        self._draw.circle(points[0], 3 * self._scale, SERIES_COLOR)
        latest = values[-1]
        self._draw_text(_PANEL_RIGHT, axis.to_pixel(latest), _format_value(latest), anchor="rm")

    def _draw_bars(
        self,
        heading: str,
        values: np.ndarray,
        left: float,
        right: float,
        selected_action: int,
        sign: str = "",
    ) -> None:
        axis = self._axes.setdefault(heading, _Axis(left, right - _VALUE_LABEL_WIDTH))
        axis.expand_range(*values)
        self._draw_text(left, self._table_top - 14, heading, MUTED_COLOR)
        zero_x, half_height = axis.to_pixel(0), 0.32 * self._row_height
        for row, value in enumerate(values):
            y = self._get_row_center(row)
            bar_left, bar_right = sorted((zero_x, axis.to_pixel(value)))
            bar_color = HIGHLIGHT_COLOR if row == selected_action else SERIES_COLOR
            text_color = HIGHLIGHT_COLOR if row == selected_action else TEXT_COLOR
            self._draw_rectangle(bar_left, y - half_height, bar_right, y + half_height, bar_color)
            self._draw_text(right, y, _format_value(value, sign), text_color, "rm")
        self._draw_rectangle(zero_x, self._table_top, zero_x + 1, self._panel_bottom, MUTED_COLOR)

    def _get_row_center(self, row: int) -> float:
        return self._table_top + (row + 0.5) * self._row_height

    def _draw_rectangle(
        self, left: float, top: float, right: float, bottom: float, color: Color
    ) -> None:
        x0, y0, x1, y1 = (round(edge * self._scale) for edge in (left, top, right, bottom))
        if x1 > x0:
            self._draw.rectangle((x0, y0, x1 - 1, y1 - 1), color)

    def _draw_text(
        self,
        x: float,
        y: float,
        text: str,
        color: Color = TEXT_COLOR,
        anchor: str = "lm",
        large: bool = False,
    ) -> None:
        position = round(x * self._scale), round(y * self._scale)
        font = self._large_font if large else self._small_font
        self._draw.text(position, text, color, font, anchor)


def get_palette_colors() -> np.ndarray:
    """Return the colors drawn outside the game screen: uint8, shape (num_colors, 3).

    They include gradients from the background to the text colors, for antialiasing.
    """
    gradients = [
        np.linspace(BACKGROUND_COLOR, color, 12).round() for color in (TEXT_COLOR, HIGHLIGHT_COLOR)
    ]
    return np.vstack([*gradients, MUTED_COLOR, GRID_COLOR, SERIES_COLOR]).astype(np.uint8)
