"""deep-q-rl watch"""

import itertools
import os
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import deep_q_rl
from deep_q_rl.cli import main
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.preprocessing import preprocess_frame
from deep_q_rl.evaluation.loader import LoadedModel
from deep_q_rl.evaluation.protocols import EvaluationProtocol
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.storage.network_file import SavedNetwork, save_network
from deep_q_rl.video.recorder import EpisodeRecorder, StepRecord
from deep_q_rl.video.renderer import HIGHLIGHT_COLOR, SERIES_COLOR, FrameRenderer
from deep_q_rl.video.saliency import overlay_saliency

from helpers.paths import SCRIPTS_DIR

WATCH_SCRIPT = SCRIPTS_DIR / "ale_run_watch.py"
SCREEN_REGION = np.s_[40:460:2, 12:332:2]


@pytest.fixture
def make_network_file(tmp_path):
    def save(network="dqn", edit_weights=lambda weights: None, **env_overrides):
        spec = NetworkSpec(network, "nips", 4, 1 if network == "recurrent" else 4)
        weights = Network(spec).get_weights()
        edit_weights(weights)
        path = tmp_path / "network.npz"
        env_config = EnvConfig("breakout", **env_overrides)
        save_network(path, SavedNetwork(spec, env_config, weights))
        return str(path)

    return save


def iterate_records(path, num_games=1, **protocol):
    model = LoadedModel.load(path, print, threads=1)
    return EpisodeRecorder(model, EvaluationProtocol(**protocol), print).iterate_steps(num_games)


def run_watch(path, video_path, *flags):
    return main(["watch", path, "--video", str(video_path), "--threads", "1", *flags])


@pytest.mark.parametrize("network", ["dqn", "recurrent"])
def test_recorded_games_match_evaluated_games(make_network_file, capsys, network):
    path, protocol = make_network_file(network), {"epsilon": 0.5, "max_frames": 1200}
    records = list(iterate_records(path, 2, **protocol))
    result = deep_q_rl.evaluate(path, games=2, threads=1, **protocol)
    expected_steps = [step for length in result.game_steps for step in range(length)]
    assert [record.step for record in records] == expected_steps
    assert f"Game 2: score {result.scores[1]} in" in capsys.readouterr().out


def test_dueling_record_has_value_and_q_values(make_network_file):
    def set_constant_streams(weights):
        weights[6][:], weights[7][:] = 0, 5
        weights[10][:], weights[11][:] = 0, [1, 2, 6, 3]

    *_, record = itertools.islice(
        iterate_records(make_network_file("dueling", set_constant_streams), epsilon=0), 6
    )
    assert (record.value, record.q_values.tolist(), record.action) == (5, [3, 4, 8, 5], 2)
    assert record.value_history == (5,) * 6


@pytest.mark.parametrize(
    ("resize_method", "height"), [("scale", 210), ("crop", 210), ("crop", 250)]
)
def test_saliency_overlay_is_aligned_with_the_screen(resize_method, height):
    gray_screen = np.zeros((height, 160), np.uint8)
    gray_screen[150:160, 30:40] = 255
    saliency = preprocess_frame(gray_screen, gray_screen, resize_method)[None].astype(np.float32)
    overlay = overlay_saliency(np.zeros((height, 160, 3), np.uint8), saliency, resize_method)
    assert np.argwhere(overlay[..., 0] > 100).mean(axis=0) == pytest.approx([154.5, 34.5], abs=1)


def test_saliency_panels_show_each_dueling_stream(make_network_file, tmp_path):
    def connect_streams_to_opposite_corners(weights):
        for array in weights:
            array[:] = 0
        weights[0][0], weights[2][0, 0] = 1, 1
        weights[1][0] = 1  # The first ReLU is active on a black patch too.
        weights[4][0, 0] = weights[6][0, 0] = 1  # The value reads the top left feature.
        weights[8][80, 0] = weights[10][0, 2] = 1  # An advantage reads the bottom right one.

    path = make_network_file("dueling", connect_streams_to_opposite_corners)
    assert run_watch(path, tmp_path / "play.gif", "--saliency", "--seconds", "0.05") == 0
    with Image.open(tmp_path / "play.gif") as gif:
        image = np.asarray(gif.convert("RGB")).astype(int)
    panels = [image[40:460:2, left : left + 320 : 2] for left in (760, 1092)]
    centers = [np.argwhere(panel[..., 0] - panel[..., 2] > 20).mean(axis=0) for panel in panels]
    # The two receptive fields are 20 pixels wide, and centered on pixels 10 and 74 of 84.
    np.testing.assert_allclose(centers, np.outer([10, 74], [210 / 84, 160 / 84]), atol=2)


def measure_bar_lengths(image, color):
    """Count the pixels of `color` along the center line of each of the four action rows."""
    rows = np.asarray(image)[460 - 36 * 4 + 18 : 460 : 36, 466:699]
    return (rows == color).all(axis=2).sum(axis=1)


def test_bars_are_proportional_and_highlight_selected_action():
    renderer = FrameRenderer("$x^$ <b>", list("ABCD"), (210, 160), 1)
    screen = np.zeros((210, 160, 3), np.uint8)
    image = renderer.render(
        StepRecord(screen, 0, 0, np.array([1.0, 2.0, -1.0, 0.0]), None, 1, (2.0,))
    )
    unit = 232 / 3
    assert measure_bar_lengths(image, SERIES_COLOR) == pytest.approx([unit, 0, unit, 0], abs=2)
    assert measure_bar_lengths(image, HIGHLIGHT_COLOR) == pytest.approx([0, 2 * unit, 0, 0], abs=2)


@pytest.mark.parametrize("frame_skip", [4, 1])
def test_gif_preserves_screen_colors_and_duration(make_network_file, tmp_path, frame_skip):
    path, video_path = make_network_file(frame_skip=frame_skip), tmp_path / "new" / "play.GIF"
    assert run_watch(path, video_path, "--start", "1", "--seconds", "1") == 0
    first_record = next(itertools.islice(iterate_records(path), 60 // frame_skip, None))
    with Image.open(video_path) as gif:
        assert np.array_equal(np.asarray(gif.convert("RGB"))[SCREEN_REGION], first_record.screen)
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert (len(durations), sum(durations)) == (15, 1000)


def test_mp4_is_h264_at_real_time_frame_rate(make_network_file, tmp_path):
    path, video_path = make_network_file("dueling"), tmp_path / "play.mp4"
    assert run_watch(path, video_path, "--seconds", "1") == 0
    with av.open(video_path) as container:
        (stream,) = container.streams
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]
        codec = stream.codec_context
        assert (codec.name, codec.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 15)
    assert len(frames) == 15
    expected_screen = next(iterate_records(path)).screen.astype(int)
    assert np.abs(frames[0][SCREEN_REGION] - expected_screen).mean() < 3


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("play.avi", [], "must name a .gif or .mp4"),
        ("play.gif", ["--seconds", "61"], "--seconds must be at most 60"),
        ("play.gif", ["--start", "5", "--max-frames", "60"], "ended before --start 5"),
        ("play.mp4", ["--rom", "pong"], "pong has 6"),
    ],
)
def test_invalid_input_preserves_existing_video(
    make_network_file, tmp_path, capsys, name, flags, message
):
    (video_path := tmp_path / name).write_text("existing")
    assert run_watch(make_network_file(), video_path, *flags) == 1
    assert message in capsys.readouterr().err
    assert video_path.read_text() == "existing"


def test_script_accepts_positional_network_and_rom(make_network_file, tmp_path):
    command = [
        sys.executable,
        WATCH_SCRIPT,
        make_network_file(),
        "pong.bin",
        "--video",
        tmp_path / "play.gif",
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1 and "pong has 6" in process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_missing_display_error_suggests_video_flag(make_network_file, monkeypatch, capsys):
    for name in {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        monkeypatch.delenv(name)
    assert main(["watch", make_network_file()]) == 1
    error = capsys.readouterr().err
    assert "no display" in error and "--video" in error
