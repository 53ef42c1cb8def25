"""What an interface may do in its own way: the log, the place of checkpoints, and whose loop takes the steps."""

from pathlib import Path

from despur.experiment.checkpoints import Checkpoints
from despur.experiment.ownership import digest_of
from despur.learners.phase import Phase
from despur.terminal import progress, say
from despur.training.loop import fit

UNFINISHED = ".despur-checkpoints"


class Host:
    """That of despur's own commands. Its checkpoints only serve to carry on after a kill."""

    def log(self, line: str) -> None:
        say(line)

    def checkpoints(self, out: Path, phase: Phase) -> Checkpoints:
        return Checkpoints(phase, out, Path(UNFINISHED, digest_of([phase.name, phase.key])), {}, self.log)

    def loop(self, checkpoints: Checkpoints) -> None:
        phase, done = checkpoints.phase, checkpoints.resume()
        with progress("Training", (phase.optimiser.settings.max_epoch - done) * len(phase.batches)) as advance:
            phase.objective.register_forward_hook(lambda *_: advance(1))
            fit(phase.objective, phase.batches, phase.optimiser, done, checkpoints.end_epoch, log=lambda line: None)
