"""Every pair of features works, or is refused by an error that names both.

features.py lists them, and draws scenarios that cover all pairs. story.py plays a scenario, in
which a `Pack` and a `Job` are checked against the model in source.py.
"""

import pytest

import packer
import readers
from tests.crossing.features import GROUPS, REFUSED, WORKING_PAIRS, Scenario, pairs_of, scenarios
from tests.crossing.pack import Pack
from tests.crossing.story import play
from tests.packer.builder.test_ray import python_that_starts_ray, ray_env  # noqa: F401

SEEDS = range(5)  # the usual run takes the first


@pytest.mark.parametrize("seed", SEEDS)
def test_the_scenarios_of_each_seed_cover_every_pair_that_is_not_refused(seed):
    played = [scenario.features for scenario in scenarios(seed)]
    assert set().union(*map(pairs_of, played)) == WORKING_PAIRS
    for group in GROUPS:
        assert {"Ray" in features for features in played if group <= features} == {True, False}


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(
            scenario, id=str(scenario), marks=pytest.mark.exhaustive if seed else pytest.mark.slow
        )
        for seed in SEEDS
        for scenario in scenarios(seed)
        if "Ray" not in scenario.features
    ],
)
def test_features_work_together(scenario, tmp_path, cache, request):
    url = request.getfixturevalue("s3").url if "S3" in scenario.features else None
    play(scenario, tmp_path, url)


# To save starting Ray twice, tests/packer/builder/on_ray.py plays those of the first seed.
@pytest.mark.exhaustive
@pytest.mark.timeout(600, func_only=True)
@pytest.mark.parametrize("seed", SEEDS[1:])
def test_features_work_together_on_ray(seed, tmp_path, cache, s3, ray_env):  # noqa: F811
    played = python_that_starts_ray(
        "-m", "tests.crossing.story", seed, tmp_path, s3.url, env=ray_env
    )
    assert played.stdout.split() == [str(s) for s in scenarios(seed) if "Ray" in s.features]


@pytest.mark.parametrize("pair", REFUSED, ids=" with ".join)
def test_a_refusal_names_both_features(pair, tmp_path):
    with pytest.raises(packer.PackerError) as refusal:
        play(Scenario(frozenset(pair), 0), tmp_path)
    assert all(words in str(refusal.value) for words in REFUSED[pair]), refusal.value


def test_of_all_buckets_only_those_by_size_are_refused_in_format_version_1(tmp_path):
    pack = Pack(Scenario(frozenset({"format version 1"}), 0), tmp_path)
    dataset = readers.open_dataset(pack.url_to_read, split="train")
    with pytest.raises(packer.PackerError, match=r"buckets need the sizes.*format version 1"):
        readers.Loader(dataset, 4, bucket_by=readers.aspect_buckets())
