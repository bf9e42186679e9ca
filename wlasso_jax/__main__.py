"""`python -m wlasso_jax` is the `wlasso` command."""

if __name__ == "__main__":
    from wlasso_jax._cli import main

    main()
