"""The Python API: each command of `noctule` as a function."""
