"""The `autotune` command, from a bare checkout."""

from autotune.commands.main import main

if __name__ == "__main__":
    main()
