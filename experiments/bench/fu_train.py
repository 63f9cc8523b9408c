"""Train into RUN with the settings in JSON, and note beside it when each round ended."""

import json
import sys
import threading
import time
from pathlib import Path

import fu_flower


def note_rounds(metrics: Path, ends: list[float], is_done: threading.Event) -> None:
    """Note when each line is added to `metrics`, more finely than progress is relayed."""
    size, is_last = 0, False
    while not is_last:
        is_last = is_done.wait(0.01)
        if metrics.exists() and size < (size := metrics.stat().st_size):
            ends += [time.time()] * (metrics.read_bytes().count(b"\n") - len(ends))


if __name__ == "__main__":
    out, ends, is_done = Path(sys.argv[1]), [], threading.Event()
    watching = out / "metrics.jsonl", ends, is_done
    (watcher := threading.Thread(target=note_rounds, args=watching, daemon=True)).start()
    fu_flower.train(out, json.loads(sys.argv[2]), progress=False)
    is_done.set()
    watcher.join()
    out.with_name("ends.json").write_text(json.dumps(ends))
