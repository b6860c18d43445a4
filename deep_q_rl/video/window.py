"""Shows rendered steps in a Tk window, in real time."""

import time
from collections.abc import Iterable

from deep_q_rl.errors import UserError
from deep_q_rl.utils import system_info
from deep_q_rl.video.recorder import FRAMES_PER_SECOND, StepRecord
from deep_q_rl.video.renderer import FrameRenderer

_HINT = "record the game with --video FILE.gif or --video FILE.mp4"


def check_display() -> None:
    """Raise a UserError if no display is available."""
    if not system_info.has_display():
        raise UserError(f"there is no display to open a window on; {_HINT}")


def show_in_window(records: Iterable[StepRecord], renderer: FrameRenderer, frame_skip: int) -> None:
    """Show `records` until they end, or the user closes the window or presses Escape or Q."""
    try:
        import tkinter

        from PIL import ImageTk
    except ImportError:
        raise UserError(f"a window requires Python's tkinter; install it, or {_HINT}") from None
    try:
        window = tkinter.Tk()
    except tkinter.TclError as error:
        raise UserError(f"cannot open a window ({error}); {_HINT}") from None

    is_closed = tkinter.BooleanVar(window)
    window.title("deep-q-rl watch")
    window.resizable(False, False)
    window.protocol("WM_DELETE_WINDOW", lambda: is_closed.set(True))
    for key in ("<Escape>", "q"):
        window.bind(key, lambda _: is_closed.set(True))
    photo_image = ImageTk.PhotoImage("RGB", renderer.size, master=window)
    tkinter.Label(window, image=photo_image, borderwidth=0).pack()
    try:
        deadline = 0.0
        for record in records:
            photo_image.paste(renderer.render(record))
            now = time.monotonic()
            deadline = max(deadline + frame_skip / FRAMES_PER_SECOND, now)
            time.sleep(deadline - now)
            window.update()
            if is_closed.get():
                break
    finally:
        window.destroy()
