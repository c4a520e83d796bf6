"""The CUDA back end. Importing its modules needs CuPy."""
