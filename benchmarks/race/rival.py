"""One contestant that Ultralytics trains, in a process of its own: `python -m benchmarks.race.rival ORDER.json`.

The order holds `model`, `keep_flops`, the Unix time at which the clock `began`, and arguments of the trainer.
"""

import json
import shutil
import sys
from pathlib import Path

from ultralytics import YOLO

from benchmarks.race import lamp, stock

if __name__ == "__main__":
    path = Path(sys.argv[1])
    order = json.loads(path.read_text())
    source, keep_flops = YOLO(order.pop("model")), order.pop("keep_flops")
    model = lamp.cut(source.model, keep_flops, order["imgsz"]) if keep_flops < 1 else source.model.requires_grad_()
    best, curve = stock.fine_tune(source, model, path.parent, **order)
    shutil.copy(best, path.with_name("model.pt"))
    path.with_name("curve.json").write_text(json.dumps(curve))
