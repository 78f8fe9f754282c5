"""Keeps ranks and workers in agreement on the snapshot and the epoch, and saves their position.

- `ranks` finds this process's rank, and lets the ranks agree on a value.
- `snapshot` holds the selection that they agreed on.
- `passes` shares the snapshot and the epoch with the workers of a plain DataLoader.
- `progress` tracks a `Loader`'s position, and `state` saves and restores it.
- `equal_steps` warns where the samples do not divide among the ranks.
- `frameworks` catches the ways in which Accelerate would lose samples.
- `descriptors` and `group_changes` are small tools for those.
"""
