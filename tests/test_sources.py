import subprocess
import sys

import pytest
from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES

from yoloprune import sources


@pytest.mark.parametrize(
    ("words", "message", "unloaded"),
    [
        ("model=best.pt data=data.yaml bacth=8", "Unknown key", "yoloprune.runner"),
        ("model=last.pt data=data.yaml", "last.pt does not exist", "torch"),
        ("model=best.pt data=data.yaml", "data.yaml does not exist", "torch"),
    ],
)
def test_a_refusal_loads_nothing_slow(tmp_path, words, message, unloaded):
    (tmp_path / "best.pt").write_bytes(b"weights")
    code = "import sys; from yoloprune.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "run", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = done.stdout.split()
    assert message in done.stderr and "yoloprune.api" in loaded and unloaded not in loaded


def test_every_stock_checkpoint_is_looked_up():
    passed_over = {name for name in GITHUB_ASSETS_NAMES if not name.startswith(sources.STOCK_CHECKPOINTS)}
    assert [name for name in passed_over if name.endswith(".pt")] == []
