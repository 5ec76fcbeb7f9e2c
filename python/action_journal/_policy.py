"""Who may do what."""

from os import PathLike
from typing import Literal, Self, TypeAlias

from . import _native

Mode: TypeAlias = Literal["default", "plan", "accept_edits", "bypass", "dont_ask", "defer"]


class Policy:
    """Says which calls are allowed, which need a person's approval, and which are denied.

    Where no rule matches, the default mode asks.
    """

    def __init__(self, toml: str = "", *, mode: Mode | None = None) -> None:
        """A policy from the text of a policy file. It reads no file."""
        self._native = _native.Policy.parse(toml, mode)

    @classmethod
    def load(
        cls,
        root: str | PathLike[str] = ".",
        *,
        file: str | PathLike[str] | None = None,
        mode: Mode | None = None,
    ) -> Self:
        """Reads `file`, and the user's, the project's and the system's `journal.toml`.

        If there are none, the policy has no rules, and so asks about every call.
        """
        policy = cls()
        policy._native = _native.Policy.load(root, file, mode)
        return policy

    @property
    def warnings(self) -> list[str]:
        """What is valid but probably not meant, such as a rule that can never win."""
        return self._native.warnings()
