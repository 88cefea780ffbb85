"""argparse takes any unique prefix of a flag, so a new flag can break a script that was written for 0.1.0."""

import pytest

from wgpu_native_ffi.cli import main

RELEASED = {
    "demo": """
        rows dim queries metric
    """,
    "build": """
        metric dtype ivf n-list nprobe recall iterations seed device ids id-column no-id-column header
        no-header delimiter decimal encoding
    """,
    "search": """
        metric format nprobe truth device ids id-column no-id-column header no-header delimiter decimal
        encoding query-id-column no-query-id-column query-header no-query-header
    """,
    "cluster": """
        centroids iterations seed format device ids id-column no-id-column header no-header delimiter
        decimal encoding
    """,
}


@pytest.mark.parametrize("command", RELEASED)
def test_each_prefix_that_was_unique_names_the_same_flag(command, capsys):
    flags = [*RELEASED[command].split(), "help"]
    for flag in flags:
        for prefix in (flag[:end] for end in range(1, len(flag) + 1)):
            if prefix == flag or sum(each.startswith(prefix) for each in flags) == 1:
                # The flag either lacks its value or takes none, and the message names it.
                is_switch = flag.endswith(("header", "id-column", "help", "ivf"))
                with pytest.raises(SystemExit):
                    main([command, f"--{prefix}" + "=x" * is_switch])
                named = capsys.readouterr().err.partition("error: argument ")[2].partition(":")[0]
                assert f"--{flag}" in named.split("/"), prefix
