"""Plots and the one-page report, made from stored results alone."""

from collections.abc import Sequence
from pathlib import Path

from tilemark.suite.records import read_results


def write_report(directories: Sequence[Path], out: Path) -> list[Path]:
    """Write the report on the runs in `directories` into `out`, and return the files written."""
    for directory in directories:
        read_results(directory)
    return []
