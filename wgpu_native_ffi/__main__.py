"""Runs the command line, as ``python -m wgpu_native_ffi``."""

import sys

from .cli import main

sys.exit(main())
