"""Lists the public surface, a fact to a line. `python -m tests.surface` adds the new facts to surface.txt."""

import argparse
import dataclasses
import inspect
import pathlib
import re

import graphssl_jax as gs
import graphssl_jax.linen
import graphssl_jax.sklearn
from graphssl_jax._src.cli.arguments import parser

PINNED = pathlib.Path(__file__).with_suffix(".txt")
# Users make these. The other classes of `graphssl_jax` are results, whose constructors are not public.
CONSTRUCTED = (gs.ClosedForm, gs.ConjugateGradient, gs.Iteration, gs.Propagation, gs.Solution, gs.WholeMethod)
OPERATIONS = ("__call__", "__matmul__", "__add__", "__sub__", "__mul__", "__truediv__", "__neg__")
FLAX_FIELDS = {"parent", "name"}


def shown(default):
    if inspect.isclass(default) or not (callable(default) or dataclasses.is_dataclass(default)):
        return getattr(default, "__name__", repr(default))
    return getattr(inspect.unwrap(default), "__name__", type(default).__name__)


def parameters(name, function):
    listed = [p for p in inspect.signature(function).parameters.values() if p.name not in {"self", *FLAX_FIELDS}]
    # One line for all that are required, so that adding one changes it.
    required = [p for p in listed if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield f"{name}({', '.join(p.name + '=' * (p.kind == p.KEYWORD_ONLY) for p in required)})"
    for position, p in enumerate(listed):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{name} {p.replace(annotation=p.empty)}"
        elif p not in required:
            yield f"{name} {p.name}={shown(p.default)}" + f" at {position}" * (p.kind != p.KEYWORD_ONLY)


def members(name, cls):
    yield name
    if dataclasses.is_dataclass(cls):
        fields = {field.name for field in dataclasses.fields(cls)} - FLAX_FIELDS
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    for owner in (base for base in cls.__mro__ if base.__module__.startswith("graphssl_jax")):
        for attribute, value in vars(owner).items():
            if attribute in OPERATIONS or not attribute.startswith(("_", "setup")):
                if isinstance(value, property):
                    yield f"{name}.{attribute}"
                elif inspect.isfunction(value):
                    yield from parameters(f"{name}.{attribute}", value)


def names():
    for prefix, module in (("", gs), ("datasets.", gs.datasets), ("linen.", gs.linen), ("sklearn.", gs.sklearn)):
        for name in module.__all__:
            if not callable(value := getattr(module, name)):
                yield prefix + name
                continue
            if inspect.isclass(value):
                yield from members(prefix + name, value)
            if not inspect.isclass(value) or module is not gs or value in CONSTRUCTED:
                yield from parameters(prefix + name, value)


def flags(command, parser):
    yield f"{command} needs [{' '.join(flag for a in parser._actions if a.required for flag in a.option_strings)}]"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from flags(f"{command} {name}", subparser)
        for flag in action.option_strings:
            yield from (f"{command} {flag} {choice}".rstrip() for choice in action.choices or [""])


def current():
    return {*names(), *flags("graphssl-jax", parser())}


def pinned():
    return set(PINNED.read_text("utf-8").splitlines())


def missing():
    """Returns the pinned facts that no longer hold. A call still works if what it had to give has become optional."""
    facts = current()

    def became_optional(line):
        if needs := re.fullmatch(r"(.* needs )\[(.*)\]", line):
            (now,) = [fact for fact in facts if fact.startswith(needs[1])] or [f"{needs[1]}[gone]"]
            return set(now.removeprefix(needs[1]).strip("[]").split()) <= set(needs[2].split())
        call = re.fullmatch(r"(\S+)\((.*), (\w+)=\)", line)
        return call and {f"{call[1]}({call[2]})", f"{call[1]} {call[3]}=None"} <= facts

    return {line for line in pinned() - facts if not became_optional(line)}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | current())), "utf-8")
