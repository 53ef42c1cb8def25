"""Which learner to build, and how. Free of torch, so that configuration is checked before anything loads."""

from dataclasses import dataclass

from despur.errors import DespurError

LEARNERS = ("prompts", "tower", "head")
CLASS_TOKEN_POSITIONS = ("front", "middle", "end")


@dataclass(frozen=True)
class LearnerSettings:
    """The defaults are plain CoOp."""

    learner: str = "prompts"

    # prompts
    n_ctx: int = 16
    ctx_init: str = ""  # words to start from; their number replaces n_ctx
    csc: bool = False  # a context for each class
    class_token_position: str = "end"

    # tower and head
    describe_classes: bool = True  # with their core attributes, where they have some

    # tower
    tuned_blocks: int = 1
    rank: int = 8
    anchor: float = 0.03  # the weight of the updates' squared size in the loss
    discriminant: float = 0.3  # the weight of the trained classes' linear discriminant in their logits

    def __post_init__(self) -> None:
        for name, choices in (("learner", LEARNERS), ("class_token_position", CLASS_TOKEN_POSITIONS)):
            if getattr(self, name) not in choices:
                raise DespurError(f"{name} is '{getattr(self, name)}'. Use one of {', '.join(choices)}.")
        for name, least in (("n_ctx", 1), ("tuned_blocks", 1), ("rank", 1), ("anchor", 0), ("discriminant", 0)):
            if not getattr(self, name) >= least:
                raise DespurError(f"{name} is {getattr(self, name)}. Use {least} or more.")
