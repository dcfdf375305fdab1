"""The package's version, as a constant so that reading it needs no search of installed packages."""

VERSION = "0.1.0"
