"""Videos in packs: `readers.clips`, transforms on clips, and the commands."""

import contextlib
import json
import pickle
import sys

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import packer
import readers
from packer.base.errors import BadSample, PackerError, UsageError
from tests.release import Interpreter, ReleaseUnavailable, building, extract
from tests.support.helpers import cli, pack_of, picture, rebuild, write
from tests.support.videos import H264, are_alike, encoded, frame_numbers, reference

AS_VIDEO = {"kind": "mp4=video"}


def videos():
    """Six videos of 60 frames, and one of 5."""
    return {f"long/{i}.mp4": encoded() for i in range(6)} | {"short/0.mp4": encoded(H264, "mp4", 5)}


@pytest.fixture(scope="module")
def pack(tmp_path_factory, fmt):
    return pack_of(tmp_path_factory.mktemp("videos"), videos(), fmt, **AS_VIDEO)


def clips_by_path(pack, **options):
    ds = readers.open_dataset(pack, as_dict=True, **options)
    return {sample["path"]: sample["video"] for sample in ds}


@pytest.mark.parametrize(
    ("clips", "of_long", "of_short"),
    [
        (None, list(range(60)), list(range(5))),
        (readers.clips(3), [0, 1, 2], [0, 1, 2]),
        (readers.clips(4, stride=19, start=3), [3, 22, 41, 59], [3, 4, 4, 4]),
        (readers.clips(3, stride=3, start="center"), [27, 30, 33], [0, 3, 4]),
    ],
)
def test_frames_stride_and_start(pack, clips, of_long, of_short):
    found = clips_by_path(pack, decode=clips)
    clip = found["long/0.mp4"]
    assert type(clip) is tv_tensors.Video and clip.dtype == torch.uint8 and clip.is_contiguous()
    assert are_alike(clip, reference(encoded())[of_long])
    assert are_alike(found["short/0.mp4"], reference(videos()["short/0.mp4"])[of_short])


def test_a_random_start_takes_every_place_that_fits(pack):
    ds = readers.MapDataset(pack, decode=readers.clips(2, stride=56, start="random"))
    ds, whole = pickle.loads(pickle.dumps(ds)), reference(encoded())
    position = ds.table()["path"].index("long/0.mp4")
    torch.manual_seed(0)
    found = {tuple(frame_numbers(ds[position][0], whole)) for _ in range(30)}
    assert found == {(0, 56), (1, 57), (2, 58), (3, 59)}


@pytest.mark.parametrize("crops", [False, True])
def test_starts_and_crops_repeat_for_any_workers_and_after_a_resume(pack, crops):
    augment = v2.Compose([v2.RandomResizedCrop(16), v2.RandomHorizontalFlip()])
    options = {"transform": readers.fuse(augment)} if crops else {}

    def loader(workers=0, seed=0):
        ds = readers.open_dataset(pack, decode=readers.clips(2, start="random"), **options)
        return readers.Loader(ds, 2, shuffle=True, seed=seed, num_workers=workers)

    def contents(batches):
        return [clips.numpy().tobytes() for clips, _ in batches]

    expected = contents(plain := loader())
    assert len(expected) == 4 and contents(loader(workers=2)) == expected
    assert not set(expected[:3]) & set(contents(plain) + contents(loader(seed=1)))
    stopped, resumed = loader(), loader(workers=1)
    first = contents([next(iter(stopped))])
    resumed.load_state_dict(stopped.state_dict())
    assert first + contents(resumed) == expected


@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomResizedCrop(24), v2.RandomHorizontalFlip(), v2.ColorJitter(0.5)],
        [v2.RandomCrop(40, padding=9), v2.RandomVerticalFlip()],
        [v2.Resize(40), v2.RandomResizedCrop(24), v2.RandomHorizontalFlip(), v2.RandomErasing(1)],
    ],
)
@pytest.mark.parametrize("argument", ["transform", "map"])
def test_one_crop_and_flip_serves_all_frames(pack, steps, argument):
    """The short video repeats its last frame, so the copies must stay equal."""
    options = {argument: readers.fuse(v2.Compose(steps))}
    ds = readers.MapDataset(pack, decode=readers.clips(4, start=4), **options)
    position = ds.table()["path"].index("short/0.mp4")
    torch.manual_seed(0)
    clips = [ds[position][0] for _ in range(6)]
    assert all((clip == clip[0]).all() for clip in clips)
    assert len({clip.numpy().tobytes() for clip in clips}) == 6


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_fused_geometry_is_torchvisions(pack, mode):
    steps = [v2.Resize(30), v2.CenterCrop(24), v2.RandomHorizontalFlip(1), v2.ToImage()]
    compose = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)])
    plain, fused = (
        readers.open_dataset(pack, decode=readers.clips(3), mode=mode, transform=transform)
        for transform in (compose, readers.fuse(compose))
    )
    expected, found = (next(iter(readers.Loader(ds, 7)))[0] for ds in (plain, fused))
    assert found.shape == (7, 3, len(mode), 24, 24)
    assert torch.allclose(found, expected, atol=1.5 / 255)
    mixed = readers.Loader(readers.mix([fused, fused]), 14)
    assert next(iter(mixed))[0].shape == (14, 3, len(mode), 24, 24)


def test_whole_videos_are_padded(pack):
    ds = readers.open_dataset(pack)
    (batch,) = readers.Loader(ds, 7, collate_fn=readers.pad_collate)
    assert batch[0].shape == (7, 60, 3, 48, 64) and sorted(batch[1].tolist()) == [5] + [60] * 6


def test_a_length_budget_counts_the_frames_that_are_delivered(pack):
    whole = readers.open_dataset(pack)
    loader = readers.Loader(whole, max_batch_length=130, collate_fn=readers.pad_collate)
    batches = [(videos.shape[0] * videos.shape[1], lengths) for videos, lengths, _ in loader]
    assert len(batches) == len(loader) and max(padded for padded, _ in batches) == 120
    assert sorted(torch.cat([lengths for _, lengths in batches]).tolist()) == [5] + [60] * 6
    ds = readers.open_dataset(pack, decode=readers.clips(4, start="random"))
    sizes = [len(clips) for clips, _ in readers.Loader(ds, max_batch_length=16)]
    assert sorted(sizes) == [3, 4]


def test_videos_are_bucketed_by_their_size(tmp_path):
    files = videos() | {f"long/small{i}.mp4": encoded(f"-s 32x16 {H264}") for i in range(2)}
    ds = readers.open_dataset(pack_of(tmp_path, files, **AS_VIDEO), decode=readers.clips(2))
    for bucket_by in "video", lambda row: (row["width"], row["height"]):
        loader = readers.Loader(ds, 8, bucket_by=bucket_by)
        assert sorted(clips.shape for clips, _ in loader) == [(2, 2, 3, 16, 32), (7, 2, 3, 48, 64)]
    with pytest.raises(UsageError, match="image"):
        readers.Loader(ds, 8, bucket_by=readers.aspect_buckets(area=32**2, step=8))


def test_videos_beside_other_fields(tmp_path):
    files = {"a/1.mp4": encoded(), "b/1.mp4": encoded(), "c/1.jpg": picture(1), "d/1.txt": b"hi"}
    pack = pack_of(tmp_path, files, field={name: name for name in "abcd"}, **AS_VIDEO)
    a, b, image, text = readers.MapDataset(pack, decode=readers.clips(2, start=9))[0]
    assert torch.equal(a, b) and len(a) == 2 and (image.size, text) == ((16, 16), "hi")
    random = readers.clips(2, start="random")
    for dataset in (readers.open_dataset, readers.MapDataset):
        with pytest.raises(UsageError, match="their own random start"):
            dataset(pack, decode=random)
    with pytest.raises(UsageError, match=r"field c .* not of the kind video"):
        readers.open_dataset(pack, decode={"c": random})
    ((a, b, _, _),) = readers.open_dataset(pack, decode={"a": random, "b": "bytes"})
    assert len(a) == 2 and b == encoded()


def test_other_containers_join_the_one_that_the_flag_names(tmp_path):
    pack = pack_of(tmp_path, videos() | {"long/x.mkv": encoded(H264, "mkv")}, **AS_VIDEO)
    found = clips_by_path(pack, decode=readers.clips(2, start=3))
    assert len(found) == 8 and torch.equal(found["long/x.mkv"], found["long/0.mp4"])


def test_a_repacked_video_pack_cannot_have_format_1(pack, tmp_path):
    with pytest.raises(PackerError, match="Videos need format version 2"):
        packer.build(pack, out=tmp_path / "old", format_version=1, workers=1)


def test_wrong_arguments(pack):
    for wrong in ({"frames": 0}, {"frames": 1.5}, {"stride": 0}, {"start": -1}, {"start": "end"}):
        with pytest.raises(UsageError, match=f"clips got {next(iter(wrong))}="):
            readers.clips(**{"frames": 2} | wrong)
    with pytest.raises(UsageError, match="mode cannot be 'CMYK'"):
        readers.open_dataset(pack, mode="CMYK")
    late = readers.clips(2, start=5)
    with pytest.raises(BadSample, match=r"short/0\.mp4.*only 5 frames"):
        clips_by_path(pack, decode=late)
    assert len(clips_by_path(pack, decode=late, on_error="skip")) == 6


def test_the_commands(tmp_path, monkeypatch, fmt):
    monkeypatch.chdir(tmp_path)
    write("videos", videos() | {"long/cut.mp4": encoded()[:2000]})
    assert "--kind mp4=video" in cli("build", "videos", "-o", "plain", "--workers", 1).output
    build = ["build", "videos", "-o", "pack", "--format", fmt, "--kind", "mp4=video"]
    assert "long/cut.mp4: cut short" in cli(*build, "--workers", 1).output
    info = json.loads(cli("info", "pack", "--json").stdout)
    assert (info["samples"], info["fields"], info["format_version"]) == (7, ["video"], 2)
    assert not any("Hz" in warning for warning in info["warnings"])
    header, *rows = cli("table", "pack").stdout.splitlines()
    assert header.endswith("length,frame_rate,width,height")
    assert sorted(row.split(",", 5)[5] for row in rows) == ["5,25.0,64,48"] + ["60,25.0,64,48"] * 6
    cli("verify", "pack")
    cli("preview", "pack", "-o", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count("<img") == 4 * page.count(" frames, 25 fps, 64x48") >= 28
    with pytest.raises(PackerError, match="Videos need format version 2"):
        packer.build("videos", out="old", format_version=1, **AS_VIDEO)


def test_without_pyav_the_error_names_the_extra(pack, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(PackerError, match=r"packer\[video\]"):
        pack_of(tmp_path, videos(), **AS_VIDEO)
    with pytest.raises(PackerError, match=r"packer\[video\]"):
        readers.open_dataset(pack)
    assert len(list(readers.open_dataset(pack, decode="bytes"))) == 7


@pytest.mark.slow
def test_a_released_pack_of_plain_files_stays_so_until_the_flag_asks(tmp_path):
    source, pack = write(tmp_path / "source", videos()), tmp_path / "pack"
    try:
        release = Interpreter(extract(tmp_path / "release"))
    except ReleaseUnavailable as reason:
        pytest.skip(str(reason))
    with contextlib.closing(release):
        release.call(building.build, source, "wds", pack)
    rebuild(tmp_path)
    info = json.loads(cli("info", pack, "--json").stdout)
    assert (info["snapshot"], info["format_version"]) == (1, 1)
    assert sorted(data for data, _ in readers.open_dataset(pack)) == sorted(videos().values())
    for dataset in (readers.open_dataset, readers.MapDataset):
        with pytest.raises(UsageError, match="--kind mp4=video"):
            dataset(pack, decode=readers.clips(2))
    report = rebuild(tmp_path, reconfigure=True, **AS_VIDEO)
    assert any("format version 2" in warning for warning in report.warnings)
    ds = readers.open_dataset(pack, decode=readers.clips(2))
    assert sorted(ds.table()["length"]) == [5] + [60] * 6
    assert {clip.shape for clip, _ in ds} == {(2, 3, 48, 64)}
