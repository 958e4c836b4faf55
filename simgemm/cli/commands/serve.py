"""simgemm serve"""

from typing import Annotated

import typer

from simgemm.cli.flags import case_layers, split_flags
from simgemm.cli.reports import add_command

_USUAL_PORT = 8642


def register(app: typer.Typer) -> None:
    add_command(app, serve)


def serve(
    context: typer.Context,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port, on loopback. 0 takes any free one.")
    ] = _USUAL_PORT,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Open a live page on which the pictures follow the controls."""
    import asyncio
    import threading
    import webbrowser

    from simgemm.serve import server
    from simgemm.serve.lessons import lessons

    def announce(address: str) -> None:
        print(f"The page is at {address}\nCtrl-C stops it.", flush=True)
        if not no_browser:
            # Opening some browsers returns only when they are closed.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    arguments = context.args or [lessons()[0]["scenario"]]
    scenario = next(iter(split_flags(arguments)[0]), None)
    asyncio.run(server.serve(case_layers(arguments), scenario, port, announce))
