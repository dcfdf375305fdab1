"""Noctule: from a few hundred labelled scans to a validated model and a report.

For research, not diagnosis. The public names are listed in `__init__.pyi`. Each is loaded on first
use, so importing this package is instant.
"""

import lazy_loader

from noctule.foundation.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
