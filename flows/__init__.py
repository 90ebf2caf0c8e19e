"""The command line, the Prefect flow and the DVC driver."""
