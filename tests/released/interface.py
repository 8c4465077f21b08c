"""Describes the public interface. `python -m tests.released.interface` records it for a release.

Each function, method, command and pipeline table is an entry of up to three lists:

- `ordered`: what may be given by position, in order;
- `named`: what may be given, or asked for, by name;
- `required`: what must be given.
"""

import inspect
import json
import re
import sys
from pathlib import Path
from typing import get_args

from pydantic import BaseModel
from typer.main import get_command

import dxnv
from dxnv.cli.main import app
from dxnv.data.file_formats import FORMATS
from dxnv.estimators.fitted import GraphPipeline
from dxnv.estimators.registry import METHODS
from dxnv.jobs.estimating import Estimate
from dxnv.pipeline.run_folder import Run
from dxnv.pipeline.spec import Spec

# What scikit-learn gives every estimator is its own to keep. These depend on our choice of mixins.
FROM_MIXINS = ("fit_transform", "get_feature_names_out", "set_output")


def describe():
    entries = {"dxnv": {"named": sorted(dxnv.__all__)}}
    for name in dxnv.__all__:
        public = getattr(dxnv, name)
        if inspect.isclass(public):
            entries[f"{name}()"] = of_function(public)
            entries |= of_class(public)
        elif callable(public):
            entries[f"{name}()"] = of_function(public)
    entries |= of_class(Run) | of_class(Estimate) | of_class(GraphPipeline)
    entries["Run"]["named"] += list(inspect.signature(Run).parameters)
    entries |= of_commands(get_command(app), "$ dxnv")
    entries |= of_table(Spec, "pipeline")
    return entries | {"methods": {"named": sorted(METHODS)}, "formats": {"named": sorted(FORMATS)}}


def of_function(function):
    parameters = [
        one
        for one in inspect.signature(function).parameters.values()
        if one.name != "self" and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]
    return {
        "ordered": [one.name for one in parameters if one.kind != one.KEYWORD_ONLY],
        "named": [one.name for one in parameters if one.kind != one.POSITIONAL_ONLY],
        "required": [one.name for one in parameters if one.default is one.empty],
    }


def of_class(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("dxnv.")]
    members = {name for base in ours for name in vars(base) if not name.startswith("_")}
    # scikit-learn makes the set_*_request methods from the signatures, which are recorded anyway.
    members = {name for name in members if not name.endswith("_request")} - set(FROM_MIXINS)
    entries = {
        f"{cls.__name__}.{name}()": of_function(getattr(cls, name))
        for name in sorted(members)
        if inspect.isroutine(getattr(cls, name))
    }
    members |= {name for name in FROM_MIXINS if hasattr(cls, name)}
    return entries | {cls.__name__: {"named": sorted(members | set(documented_attributes(cls)))}}


def documented_attributes(cls):
    """The names in the Attributes section of the class's docstring."""
    section = re.search(
        r"^Attributes\n-+\n(.*?)(?=^\w+\n-+$|\Z)", inspect.getdoc(cls), re.MULTILINE | re.DOTALL
    )
    headings = re.findall(r"^\w[^:\n]*", section[1], re.MULTILINE) if section else []
    return [name.strip() for heading in headings for name in heading.split(",")]


def of_commands(command, line):
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    options = [one for one in command.params if one.param_type_name == "option"]
    subcommands = getattr(command, "commands", {})
    flags = [flag for one in options for flag in [*one.opts, *one.secondary_opts]]
    entries = {
        line: {
            "ordered": [one.metavar for one in arguments],
            "named": [*flags, *subcommands],
            "required": [one.metavar for one in arguments if one.required]
            + [one.opts[0] for one in options if one.required],
        }
    }
    for name, subcommand in subcommands.items():
        entries |= of_commands(subcommand, f"{line} {name}")
    return entries


def of_table(table, place):
    keys = table.model_fields
    required = [key for key, field in keys.items() if field.is_required()]
    entries = {place: {"named": list(keys), "required": required}}
    for key, field in keys.items():
        for kind in [field.annotation, *get_args(field.annotation)]:
            if inspect.isclass(kind) and issubclass(kind, BaseModel):
                entries |= of_table(kind, f"{place}.{key}")
    return entries


def breaks(released, current):
    """What would stop a program that was written against `released`."""
    found = []
    for name, old in released.items():
        if name not in current:
            found.append(f"{name} is gone")
            continue
        new, ordered = current[name], old.get("ordered", [])
        if new.get("ordered", [])[: len(ordered)] != ordered:
            found.append(f"{name} no longer starts with {', '.join(ordered)}")
        found += [f"{name} lost {one}" for one in old["named"] if one not in new["named"]]
        demanded = set(new.get("required", [])) - set(old.get("required", []))
        found += [f"{name} now requires {one}" for one in sorted(demanded)]
    return found


if __name__ == "__main__":
    record = Path(__file__).with_name(f"{dxnv.__version__}.json")
    if record.exists():
        sys.exit(f"{record} exists, and must stay as it is.")
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in describe().items()]
    record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
