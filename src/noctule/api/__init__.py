"""The Python API. Each command of `noctule` is a function in the module of the same name."""
