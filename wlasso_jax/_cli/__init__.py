"""The `wlasso` command. It parses and presents, and leaves the numerics to the library."""

from jax.errors import JaxRuntimeError

from wlasso_jax._cli.app import app
from wlasso_jax._cli.cache import keep_compiled_code
from wlasso_jax._cli.cluster import fail


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0, with 1 if a result is not certified, or with 2 after a user's mistake."""
    keep_compiled_code()
    try:
        app(arguments, prog_name="wlasso")
    except (ValueError, OSError, MemoryError, ModuleNotFoundError, JaxRuntimeError) as error:
        fail(error)
