"""Train into RUN with the settings in JSON, and note beside it when each round ended."""

import json
import sys
import time
from pathlib import Path

import fu_flower
from fu_flower.utils.progress import Event, listening

if __name__ == "__main__":
    out, ends = Path(sys.argv[1]), []

    def note(event: Event) -> None:
        """A bar moves when a round is saved."""
        if event.text == "train" and event.done:
            ends.append(time.time())

    with listening(note):
        fu_flower.train(out, json.loads(sys.argv[2]), progress=False)
    out.with_name("ends.json").write_text(json.dumps(ends))
