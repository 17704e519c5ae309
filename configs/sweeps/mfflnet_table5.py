"""Where the MFFL blocks go. The paper gives one run for each row."""

from mffl_jax.experiments.sweep_definition import Row, Sweep


def get_sweep() -> Sweep:
    def final(count: int, parameters: float, accuracy: str) -> Row:
        blocks = tuple(range(12 - count, 12))
        return Row(
            f"Final 1 to {count} layers",
            {"model.mffl_blocks": blocks},
            [accuracy],
            paper_parameters=parameters,
        )

    rows = [
        final(2, 92.56, "77.31"),
        final(3, 95.94, "77.48"),
        final(4, 99.32, "79.64"),
        Row("Only 4th-to-last layer", {"model.mffl_blocks": (8,)}, ["78.07"], paper_parameters=89.18),
        final(5, 102.7, "76.72"),
        final(6, 106.08, "75.18"),
        final(8, 112.84, "72.79"),
        final(10, 119.6, "70.37"),
        final(12, 126.36, "69.48"),
    ]
    return Sweep("MFFLNet, Table 5: positions of MFFL on FSVR", "fsvr", rows, seeds=1)
