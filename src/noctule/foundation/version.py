"""The package's version, here so that reading it costs no search of installed packages."""

VERSION = "0.1.0"
