"""Spurious attribute probing on a benchmark's training shots. See docs/benchmarks.md."""

from despur.compat.coop.commands import sap

if __name__ == "__main__":
    sap()
