"""A decorated function: from its arguments to a call, and from its end to an outcome."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _arguments, _hooks, _native
from ._context import CALLER
from ._errors import NotApplied, describe, outcome_error
from ._loading import LOADING
from ._parameters import Parameters
from ._results import Results

# Frameworks raise these to pause a run, and must get them back as they are.
_CONTROL_FLOW = {
    ("langgraph.errors", "GraphBubbleUp"),
    ("pydantic_ai.exceptions", "ApprovalRequired"),
    ("pydantic_ai.exceptions", "CallDeferred"),
}

# Marks an exception that has left a tool. It says nothing of what the tool around that one did.
_RECORDED = "_action_journal_recorded"


@dataclass(frozen=True, kw_only=True)
class Options:
    id: str | Callable[..., str]
    name: str | None
    wait: float
    ignore: tuple[str, ...]
    secrets: tuple[str, ...]
    idempotent_for: float | None
    reconciler: _hooks.Reconciler | None
    settle: float
    not_applied: tuple[type[BaseException], ...]
    reraise: tuple[type[BaseException], ...]
    return_message: bool
    policy: _native.Policy | None
    approver: _hooks.Approver | None


class Proposal(NamedTuple):
    """One use of a tool. Each call that `new_call` makes has the same ID and arguments."""

    new_call: Callable[[], _native.Call]
    effect: Callable[[_native.Call], Any]


class Tool:
    def __init__(
        self, function: Callable[..., Any], options: Options, scope: Mapping[str, Any]
    ) -> None:
        self.function, self.options, self._scope = function, options, scope
        self.name = options.name or _name_of(function)
        self._parameters = Parameters(self.name, inspect.signature(function), options.ignore)
        template = options.id if isinstance(options.id, str) else None
        self.template, self.origin = template, _origin_of(function)
        self.is_always_new = "$new" in (template or "")
        self.may_ask = options.idempotent_for is not None or any(
            kind is Exception or kind.__module__ == "langgraph.errors"
            for kind in options.not_applied
        )
        """Whether it can run again after it has called LangGraph's `interrupt()`."""
        self.native = _native.Tool(
            self.name,
            template,
            self.origin,
            options.secrets,
            options.policy,
            options.wait,
            options.idempotent_for,
        )
        self._wanted_for_id: Mapping[str, inspect.Parameter] = (
            inspect.signature(options.id).parameters if callable(options.id) else {}
        )
        self._results: Results | None = None
        self._check_names(template)

    @property
    def results(self) -> Results:
        """Made at the first call, when the names in the annotation have been defined."""
        if self._results is None:
            with LOADING:
                self._results = self._results or Results(self.name, self.function, self._scope)
        return self._results

    def reconciler(self, loop: _hooks.Loop) -> "_native._Reconcile | None":
        if (hook := self.options.reconciler) is None:
            return None
        ask = functools.partial(_hooks.reconcile, hook, lambda: self.results, loop)
        return ask, self.options.settle

    def propose(self, args: tuple[Any, ...], kwargs: dict[str, Any], loop: _hooks.Loop) -> Proposal:
        options, caller = self.options, CALLER.get()
        arguments = self._parameters.bind(args, kwargs)
        id = None if isinstance(options.id, str) else self._id_from(options.id, arguments)
        ignored = {name: arguments.pop(name, None) for name in options.ignore}
        for value in ignored.values():
            call_id = getattr(value, "tool_call_id", None)
            if isinstance(call_id, str) and call_id.isprintable() and 0 < len(call_id) <= 128:
                caller = caller._replace(call_id=call_id)
        text = _arguments.encode(self.name, arguments)
        approve = options.approver and functools.partial(_hooks.approve, options.approver, loop)
        others = _arguments.encode_ignored(ignored) if ignored else None
        reconcile = self.reconciler(loop)

        def new_call() -> _native.Call:
            return _native.Call(self.native, id, text, others, caller, reconcile, approve)

        def effect(call: _native.Call) -> Any:
            # Another thread or task may have changed them while the call waited.
            if not _arguments.are_unchanged(self.name, arguments, text):
                raise NotApplied("its arguments were changed after the call was made")
            call.enter()
            return self.function(*args, **kwargs)

        return Proposal(new_call, effect)

    def fail(self, call: _native.Call, error: BaseException, reason: str = "") -> BaseException:
        """Records that the function raised `error`, and returns what its caller is to get."""
        not_applied = isinstance(error, (NotApplied, *self.options.not_applied))
        particulars, _ = call.fail(
            reason or describe(error), not_applied and _RECORDED not in vars(error)
        )
        if self._passes_through(error):
            vars(error)[_RECORDED] = True
            return error
        outcome = outcome_error(particulars)
        outcome.__cause__ = error
        return outcome

    def _passes_through(self, error: BaseException) -> bool:
        kinds = ((kind.__module__, kind.__name__) for kind in type(error).__mro__)
        return (
            not isinstance(error, Exception)
            or isinstance(error, self.options.reraise)
            or not _CONTROL_FLOW.isdisjoint(kinds)
        )

    def _id_from(self, make_id: Callable[..., str], arguments: dict[str, Any]) -> str:
        wanted = self._wanted_for_id
        takes_all = any(it.kind is it.VAR_KEYWORD for it in wanted.values())
        id = make_id(**{name: it for name, it in arguments.items() if takes_all or name in wanted})
        if not isinstance(id, str):
            raise TypeError(f"the ID of {self.name} must be a str, not a {type(id).__name__}")
        return id

    def _check_names(self, template: str | None) -> None:
        parameters, ignore = self._parameters.names, self.options.ignore
        kept = [name for name in parameters if name not in ignore]
        listing = f"its parameters are: {', '.join(parameters) or 'none'}"
        if template is not None and "{" not in template and kept:
            raise ValueError(
                f"the ID template {template!r} of {self.name} names no parameter, so all its calls "
                f"would be one operation; {listing}"
            )
        named = [path.split(".")[0] for path in self.native.template_arguments()]
        for name in named:
            if name in ignore:
                raise ValueError(
                    f"the ID template of {self.name} names {name!r}, which is ignored; "
                    "give a function as the id"
                )
        if callable(self.options.id):
            wanted = self._wanted_for_id.values()
            required = (it for it in wanted if it.default is it.empty)
            named = [it.name for it in required if it.kind is not it.VAR_KEYWORD]
        of_id = "ID function" if template is None else "ID template"
        for what, names in (of_id, named), ("ignore list", ignore):
            for name in names:
                if name not in parameters and not (
                    self._parameters.keywords and name.isidentifier()
                ):
                    raise ValueError(
                        f"the {what} of {self.name} names {name!r}, which is no parameter; "
                        + listing
                    )


def _origin_of(function: Callable[..., Any]) -> str:
    """Where it is defined. The file's name stays the same whether it is imported or run."""
    inner = inspect.unwrap(function)
    file = os.path.basename(getattr(getattr(inner, "__code__", None), "co_filename", ""))
    return ascii(f"{file}:{getattr(inner, '__qualname__', type(inner).__qualname__)}")


def _name_of(function: Callable[..., Any]) -> str:
    name: str | None = getattr(function, "__name__", None)
    if name is None or name == "<lambda>":
        raise TypeError(f"{function!r} has no name of its own, so give the tool a name=")
    return name
