"""`python -m sbf_dask`."""

from sbf_dask.cli.main import main

if __name__ == "__main__":
    main()
