"""The report: one page, with its figures and tables as files beside it."""

import contextlib
import os
import sys

# A notebook passes its MPLBACKEND to the commands that it starts, and matplotlib fails to import
# where that backend is not installed. The report needs none, but the caller's own plots keep it.
if "matplotlib" not in sys.modules and (_backend := os.environ.pop("MPLBACKEND", None)):
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = _backend
    with contextlib.suppress(ValueError):
        matplotlib.rcParams["backend"] = _backend
