"""The argument POLICY: a file that holds a policy or a controller, and what it was solved for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toc_opt.core.policy import Policy
from toc_opt.policies.policy_file import FORMAT, load_policy, policy_from_document
from toc_opt.support.files import read_json


@dataclass(frozen=True)
class SavedPolicy:
    """A file, and its `document` if it is JSON. A table has only the policy."""

    path: Path
    document: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "SavedPolicy":
        is_json = path.suffix.lower() == ".json"
        return cls(path, read_json(path, FORMAT) if is_json else {})

    @property
    def is_controller(self) -> bool:
        return "controller" in self.document

    def budget(self, given: float | None) -> float | None:
        """Return the given budget, or else that of a file which records no options."""
        if given is None and self.document.get("solved_with") is None:
            return self.document.get("budget")
        return given

    def policy(self) -> Policy:
        if self.document:
            return policy_from_document(self.document, str(self.path))
        return load_policy(self.path)
