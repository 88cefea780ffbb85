"""Make ``import wgpu_native_ffi`` work in a clone of the repository.

A Python that starts in a clone finds this source tree before the package that ``pip install .`` has
installed. The source tree cannot run by itself: its binding is generated at build time, and the shaders and
the C header lie outside the package's folder. Only an editable installation completes it.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec

PACKAGE = "wgpu_native_ffi"


def defer_to_installed_package() -> None:
    """Replace the package that is being imported with the installed one, unless the source tree can run."""
    # An editable installation maps the clone's shaders/ folder to this subpackage.
    is_editable = find_spec(f"{PACKAGE}.shaders") is not None
    if is_editable:
        return

    clone = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    # Only an installed package has the shaders inside it, so this passes over every clone.
    installations = [folder for folder in sys.path if os.path.isdir(os.path.join(folder, PACKAGE, "shaders"))]
    spec = PathFinder.find_spec(PACKAGE, installations)
    if spec is None or spec.loader is None:
        raise ImportError(
            f"{PACKAGE} is not installed for this Python, and the source in {clone} must be built first. "
            "In that folder, run `pip install .`, or `pip install -e .` to work on the package."
        )

    # An import statement returns whatever sys.modules holds once the package's __init__ has run.
    installed = module_from_spec(spec)
    sys.modules[PACKAGE] = installed
    spec.loader.exec_module(installed)
