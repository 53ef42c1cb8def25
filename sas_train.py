"""Train or test with CoOp's flags and keys. See docs/benchmarks.md."""

from despur.compat.coop.commands import sas_train

if __name__ == "__main__":
    sas_train()
