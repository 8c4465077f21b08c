"""`python -m dxnv`, which is the same as the `dxnv` command."""

from dxnv.cli.main import main

if __name__ == "__main__":
    main()
