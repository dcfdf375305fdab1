"""Read image files into `Scan` objects. Only this package knows each format's conventions."""
