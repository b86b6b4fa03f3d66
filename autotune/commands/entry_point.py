"""Starts the `autotune` program. It imports nothing slow until it can handle Ctrl-C."""

import os
import signal


def start() -> None:
    """Imports and runs the program. During the imports, Ctrl-C exits at once.

    There is nothing to clean up by then, and libraries would turn a KeyboardInterrupt into other errors.
    """
    handler = signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    from autotune.commands.main import main

    signal.signal(signal.SIGINT, handler)
    main()
