"""The command line, configuration keys, logs and checkpoints that users of CoOp know."""
