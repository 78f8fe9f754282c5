"""What happens in every scenario: a job reads a pack, before and after each of a few nights."""

import os
import sys
import warnings
from pathlib import Path

from tests.crossing.features import Scenario, scenarios
from tests.crossing.job import Job
from tests.crossing.pack import Pack

# The second pack of a mix needs samples of the same shape as the first.
FEATURES_OF_A_SECOND_PACK = {"boxes", "masks", "video", "label table", "derived field"}


def play(scenario, folder, url=None):
    """`url` is an empty place in object storage."""
    features, seed, nights = scenario
    packs = [Pack(scenario, folder, url)]
    if "mix" in features:
        second = Scenario(features & FEATURES_OF_A_SECOND_PACK, seed + 1, nights)
        packs.append(Pack(second, folder / "second", first_number=1000))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # mostly that a snapshot is not the latest
        job = Job(packs, features, seed)
        for night in range(nights):
            _read_through_a_night(job, packs, features, night)


def _read_through_a_night(job, packs, features, night):
    job.protect_snapshots()
    contents = job.contents
    if "resume" in features:
        paths, state = job.start_epoch(steps=1), job.state()

    for pack in packs:
        pack.night()
    packs[0].check()

    if "refresh" in features:
        job.check_epoch()  # it is still on the old snapshots
        job.refresh()
    if "refresh" not in features or ("resume" in features and night % 2):
        job.open()  # with both features, a state goes to the refreshed and to new loaders in turn
    if "resume" in features:
        job.check_counts(paths + job.finish_epoch(state, contents), contents)
    job.check_epoch()


def play_on_ray(seed, folder, url):
    """Play a seed's scenarios that have Ray, on the cluster to which this process is connected."""
    for scenario in scenarios(seed):
        if "Ray" in scenario.features:
            print(scenario, flush=True)
            play(scenario, folder / str(scenario.seed), f"{url}/{scenario.seed}")


if __name__ == "__main__":  # a Ray driver gets a process of its own, since it should not fork
    from packer.builder.ray import session

    with session.local_cluster(num_cpus=2, _temp_dir=os.environ["RAY_TMPDIR"]):
        play_on_ray(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
