"""One backend of a comparison, run as ``python -m`` in a process of its own."""

import pickle
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from toc_opt.answers.solving import solve
from toc_opt.errors import InputError
from toc_opt.parallel import follow_parent
from toc_opt.solvers.table import backend_named


def main(folder: Path, parent: int) -> None:
    """Solve what the folder holds, and leave the outcome there."""
    follow_parent(parent)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    arguments = pickle.loads((folder / "task").read_bytes())
    outcome: dict[str, Any]
    if (
        arguments["backend"] != "auto"
        and (backend := backend_named(arguments["backend"])).available
    ):
        import_module(backend.needs)  # before the clock starts
    (folder / "started").touch()
    try:
        solution = solve(**arguments)
        outcome = {
            "facts": solution.to_dict(policy=False),
            "policy": solution.policy,
            "history": solution.history,
        }
    except InputError as error:
        outcome = {"refused": str(error)}
    (folder / "outcome").write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
