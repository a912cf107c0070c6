"""`ranksplit methods`."""

import json
import textwrap
from typing import Annotated

import typer

from ranksplit.cli.console import JsonOption


def run_methods(
    name: Annotated[str | None, typer.Argument(help="Show only this method.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the methods, each with its objective, use case, requirements and source."""
    from ranksplit.decomposition.registry import METHODS, get_method

    methods = [get_method(name)] if name else METHODS.values()
    descriptions = {method.name: method.describe() for method in methods}
    if as_json:
        print(json.dumps(descriptions))
        return
    print("L is the low-rank part, S the sparse part, G the noise and s the singular values of L.")
    for method_name, description in descriptions.items():
        print(f"\n{method_name}")
        for label, text in description.items():
            print(
                textwrap.fill(text, 100, initial_indent=f"  {label:11}", subsequent_indent=" " * 13)
            )
