"""The `wlasso` command. It parses and presents, and leaves the numerics to the library."""

import sys

from wlasso_jax._cli.app import app


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0, with 1 if a result is not certified, or with 2 after a user's mistake."""
    try:
        app(arguments, prog_name="wlasso")
    except (ValueError, OSError, MemoryError) as error:
        print(f"Error: {str(error) or 'there is not enough memory.'}", file=sys.stderr)
        sys.exit(2)
