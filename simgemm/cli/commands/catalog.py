"""simgemm list, simgemm show"""

from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command("list")(list_shipped)
    app.command()(show)


def list_shipped(
    kind: Annotated[str | None, typer.Argument(help="Only the archs, kernels or scenarios.")] = None,
) -> None:
    """List the archs, kernels and scenarios."""
    from simgemm.views.catalog import listing

    print(listing(kind))


def show(
    name: Annotated[str, typer.Argument(help="A name from `simgemm list`, or a file of your own.")],
) -> None:
    """Show one arch, kernel or scenario in full, with sources."""
    from simgemm.views.catalog import description

    print(description(name))
