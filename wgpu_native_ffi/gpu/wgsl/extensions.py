"""The parts of WGSL that need a feature of the device."""

from __future__ import annotations

import re
from collections.abc import Collection

from .syntax import without_comments

_DIRECTIVE = re.compile(r"\benable\s[^;]*;")
_SUBGROUPS = re.compile(r"\bsubgroups\b\s*,?")
# What the compiler says when a feature is missing. The first match counts.
_SYMPTOMS = {
    "shader-f16": r"`f16` extension is not supported",
    "shader-f64": r"::FLOAT64|\bf64\(.*Unable to cast",
    "shader-int64-atomic-all-ops": r"\(SHADER_INT64_ATOMIC",
    "shader-int64": r"::SHADER_INT64|\b[iu]64\(.*Unable to cast",
    "shader-float32-atomic": r"\(SHADER_FLOAT32_ATOMIC",
    "subgroup": r"\(SUBGROUP|`subgroups` enable-extension",
    "subgroup-barrier": r"SUBGROUP_BARRIER",
    "immediates": r"\(IMMEDIATES",
}


def without_enable_subgroups(source: str) -> str:
    """Blank out that extension's name, which naga refuses although it has subgroups. Nothing else moves."""
    for directive in _DIRECTIVE.finditer(without_comments(source)):
        rest, count = _SUBGROUPS.subn(lambda name: _blank(name[0]), directive[0])
        if count:
            is_alone = not rest[len("enable") : -1].strip()
            source = (
                source[: directive.start()] + (_blank(rest) if is_alone else rest) + source[directive.end() :]
            )
    return source


def _blank(text: str) -> str:
    return re.sub(r"\S", " ", text)


def feature_advice(message: str, enabled: Collection[str], offered: Collection[str]) -> str:
    """Name the feature whose absence has caused the compiler's message, or return an empty string."""
    for feature, symptom in _SYMPTOMS.items():
        if feature not in enabled and re.search(symptom, message, re.DOTALL):
            if feature not in offered:
                return f'The shader needs the feature "{feature}", which this adapter does not have.\n'
            return (
                f'The shader needs the feature "{feature}". To add it to the defaults, open the device with '
                f'wn.Device(extra_features=["{feature}"]).\n'
            )
    return ""
