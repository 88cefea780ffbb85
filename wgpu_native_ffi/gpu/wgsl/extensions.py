"""Handle the parts of WGSL that need an optional feature of the device."""

from __future__ import annotations

import re
from collections.abc import Collection

from .syntax import blank_comments

# Matches a whole directive, such as "enable f16, subgroups;".
_ENABLE_DIRECTIVE = re.compile(r"\benable\s[^;]*;")
# Matches "subgroups" in such a directive, together with any comma after it.
_SUBGROUPS_NAME = re.compile(r"\bsubgroups\b\s*,?")
# Matches any one character that is not white space, such as "x".
_VISIBLE_CHARACTER = re.compile(r"\S")

# For each feature, a pattern for what the compiler says when the feature is missing, such as
# "Capability Capabilities(IMMEDIATES) is not supported". The first match counts, so the order matters.
_MISSING_FEATURE_PATTERNS = {
    "shader-f16": r"`f16` extension is not supported",
    "shader-f64": r"::FLOAT64|\bf64\(.*Unable to cast",
    "shader-int64-atomic-all-ops": r"\(SHADER_INT64_ATOMIC",
    "shader-int64": r"::SHADER_INT64|\b[iu]64\(.*Unable to cast",
    "shader-float32-atomic": r"\(SHADER_FLOAT32_ATOMIC",
    "subgroup": r"\(SUBGROUP|`subgroups` enable-extension",
    "subgroup-barrier": r"SUBGROUP_BARRIER",
    "immediates": r"\(IMMEDIATES",
}


def remove_enable_subgroups(source: str) -> str:
    """Blank out ``subgroups`` in ``enable`` directives. All other text keeps its line and column.

    naga, which is wgpu-native's compiler, supports subgroups but refuses the directive.
    """
    for directive in _ENABLE_DIRECTIVE.finditer(blank_comments(source)):
        replacement, count = _SUBGROUPS_NAME.subn(lambda match: _blank(match[0]), directive[0])
        if count:
            other_extensions = replacement[len("enable") : -1].strip()
            if not other_extensions:
                replacement = _blank(replacement)
            source = source[: directive.start()] + replacement + source[directive.end() :]
    return source


def _blank(text: str) -> str:
    """Replace all but white space by spaces."""
    return _VISIBLE_CHARACTER.sub(" ", text)


def feature_advice(message: str, enabled: Collection[str], offered: Collection[str]) -> str:
    """Return a line that names the missing feature behind a compiler's message, or "" if none is missing.

    ``enabled`` has the device's features, and ``offered`` has the adapter's.
    """
    for feature, pattern in _MISSING_FEATURE_PATTERNS.items():
        if feature not in enabled and re.search(pattern, message, re.DOTALL):
            if feature not in offered:
                return f'The shader needs the feature "{feature}", which this adapter does not have.\n'
            return (
                f'The shader needs the feature "{feature}". To add it to the defaults, open the device with '
                f'wn.Device(extra_features=["{feature}"]).\n'
            )
    return ""
