import shutil

import pytest

from deep_q_rl import UserError
from deep_q_rl.backend.cpu import jit


def write_task_index(task_index: int, scratch: jit.Float32Ptr) -> None:
    scratch[0] = task_index


@pytest.mark.parametrize("byte_count", [0, 20])
def test_truncated_cache_index_raises_user_error(tmp_path, monkeypatch, byte_count):
    monkeypatch.setattr(jit, "_get_kernel_cache_dir", lambda: tmp_path)
    jit.compile_kernel.__wrapped__(write_task_index)
    (index_path,) = tmp_path.rglob("*.nbi")
    index_path.write_bytes(index_path.read_bytes()[:byte_count])
    with pytest.raises(UserError, match="corrupt: delete"):
        jit.compile_kernel.__wrapped__(write_task_index)


@pytest.mark.parametrize("relative_path", ["thread_pool.py", "kernels/simd.py"])
def test_source_change_selects_new_cache_directory(tmp_path, monkeypatch, relative_path):
    monkeypatch.setattr(jit, "get_cache_dir", lambda: tmp_path)
    get_kernel_cache_dir = jit._get_kernel_cache_dir.__wrapped__
    original_cache_dir = get_kernel_cache_dir()
    source_dir = shutil.copytree(jit._SOURCE_DIR, tmp_path / "source")
    monkeypatch.setattr(jit, "_SOURCE_DIR", source_dir)
    assert get_kernel_cache_dir() == original_cache_dir
    source_path = source_dir / relative_path
    source_path.write_bytes(source_path.read_bytes() + b"# Modified.\n")
    assert get_kernel_cache_dir() != original_cache_dir
