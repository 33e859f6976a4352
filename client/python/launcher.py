#!python
"""Starts the package's program that has this script's name: gemm-client or gemmd."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

# Importing the package would load NumPy, which takes longer than most commands.
package = importlib.util.find_spec("gemm_client")
if package is None or package.origin is None:
    sys.exit("the package gemm_client is not installed")
name = Path(__file__).resolve().name

# Python ignores these, and the program would inherit that.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
os.execv(Path(package.origin).with_name(name), [name, *sys.argv[1:]])
