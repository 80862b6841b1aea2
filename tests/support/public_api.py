"""The public API as lines of text, one for each name, parameter, field, flag and route."""

import dataclasses
import dis
import inspect
import typing
from importlib import import_module

import typer.main
from pydantic import BaseModel

from signoff import events, pytest_plugin
from signoff.cli.app import app
from signoff.client import search, status
from signoff.define import tools
from signoff.web import api, exposed
from signoff.web.ag_ui import route as ag_ui
from signoff.web.app import public
from signoff.workflows import AgentWorkflow

MODULES = ["", ".desk", ".mcp", ".middleware", ".otel", ".testing", ".web", ".workflows"]
NOT_BUILT_BY_USERS = ("Client", "Run", "Kit", "ModelContext", "Middleware", "Blocked")
CALLED_BY_THE_RUNTIME = ("tools", "instruction", "configure_worker", "run_worker", "unknown_signal")


def describe():
    return sorted({*_python(), *_events(), *_commands(), *_routes()})


def _python():
    for module in (import_module(f"signoff{name}") for name in MODULES):
        for name in module.__all__:
            yield from _named(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"signoff.tool({option}=)" for option in tools._Options.__annotations__)
    yield from (f"AgentWorkflow {name}" for name in vars(AgentWorkflow) if _is_public(name))
    yield from (
        f"fixture {name}" for name in vars(pytest_plugin) if name.startswith(("kit", "signoff_"))
    )


def _is_public(name):
    return not name.startswith("_") and name not in CALLED_BY_THE_RUNTIME


def _named(path, thing):
    yield path
    if inspect.isfunction(thing):
        yield from _parameters(path, thing)
    elif inspect.isclass(thing) and thing is not AgentWorkflow:
        if thing.__name__ not in NOT_BUILT_BY_USERS:
            yield from _parameters(path, thing.__init__)
        if dataclasses.is_dataclass(thing):
            names = [field.name for field in dataclasses.fields(thing)]
            yield from (f"{path}.{name}" for name in names if not name.startswith("_"))
        if inspect.isfunction(thing.__init__):
            assigned = dis.get_instructions(thing.__init__)
            names = [each.argval for each in assigned if each.opname == "STORE_ATTR"]
            yield from (f"{path}.{name}" for name in names if _is_public(name))
        for name, member in vars(thing).items():
            if _is_public(name) and isinstance(member, property | type(describe)):
                yield from _named(f"{path}.{name}", member)


def _parameters(path, function):
    given = inspect.signature(function).parameters.values()
    for place, each in enumerate(p for p in given if p.name != "self"):
        if not each.name.startswith("_") and each.kind is not each.VAR_KEYWORD:
            position = "" if each.kind is each.KEYWORD_ONLY else f"{place}: "
            yield f"{path}({position}{each.name}{'' if each.default is each.empty else '='})"


def _events():
    kinds = typing.get_args(typing.get_args(events.Event)[0])
    parts = [events.ProposedCall, events.RunError, events.FileInfo, events.Need]
    parts += [events.Escalation, events.Reminder, events.SentDecision, search.DecisionRecord]
    for model in [*kinds, *parts, *filter(_is_model, vars(status).values())]:
        yield from (f"{model.__name__}.{field}" for field in model.model_fields)
    yield from (f"event {kind.model_fields['type'].default}" for kind in kinds)


def _is_model(thing):
    return inspect.isclass(thing) and issubclass(thing, BaseModel)


def _commands():
    program = typer.main.get_command(app)
    below = {f"rules {name}": each for name, each in program.commands["rules"].commands.items()}
    for name, command in {"": program, **program.commands, **below}.items():
        flags = [flag for each in command.params for flag in each.opts if flag.startswith("-")]
        yield from (" ".join(f"$ signoff {name} {flag}".split()) for flag in ["", *flags])


def _routes():
    for route in [
        *api.router.routes,
        *ag_ui.router.routes,
        *exposed.router.routes,
        *public.routes,
    ]:
        yield from (f"{method} {route.path}" for method in route.methods)


if __name__ == "__main__":
    print(*describe(), sep="\n")
