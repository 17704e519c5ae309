"""What a user may choose about a build."""

from dataclasses import dataclass

from mffl_jax.errors import UserError

FORMAT = 2  # of the rules that label and split the files, and of what lies beside the records


@dataclass(frozen=True)
class BuildOptions:
    classes: tuple[str, ...] = ()  # names for a label list's ids
    lists: tuple[str, ...] = ()  # label lists, inside the source
    fold: int = 1  # which one is the test split; 0 holds nothing out
    skip_unreadable: bool = False
    side: int = 256  # the short side of stored training frames
    format: int = FORMAT
    folds: int = 0  # if not 0, all the examples are dealt into this many, whatever splits they came with

    def __post_init__(self) -> None:
        if self.folds == 1 or self.fold > self.folds > 0:
            raise UserError(
                f"There is no fold {self.fold} of {self.folds}: data.folds is 0, or from 2 and data.fold up."
            )

    @property
    def redraws(self) -> bool:
        return self.folds > 0 or self.fold == 0


class FoldError(UserError):
    def __init__(self, fold: int) -> None:
        super().__init__(
            f"data.fold is {fold}, but this data has no folds: every fold would be the same split. Leave data.fold "
            "out. To cross-validate, set data.folds."
        )
