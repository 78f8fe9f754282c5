"""The commands for published data sets, with their tables where the shared data has them."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import readers
from tests.conftest import unpacked
from tests.packer.media.test_values import tone
from tests.support.helpers import cli_json, picture, write
from tests.support.pages import blocks, path_of
from tests.support.samples import by_path
from tests.support.tars import write_tar

STAND_INS = {
    **dict.fromkeys(("jpg", "JPEG"), picture(0, (8, 8))),
    "png": picture(0, (8, 8), "PNG"),
    "wav": tone(80),
    "mp3": tone(800, format="MP3"),
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """A function that copies a published table to a path, and returns its lines."""
    folder = unpacked(tmp_path_factory, "tables.tar.gz")

    def copy(path):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(folder / Path(path).name, path)).read_text().splitlines()

    return copy


def media(*paths):
    write(".", {path: STAND_INS[path.rpartition(".")[2]] for path in paths})


def lines(path, *rows):
    write(".", {path: "".join(f"{row}\n" for row in rows).encode()})


def build(*arguments):
    """Return the report, and each sample's split and label by its path."""
    report = cli_json("build", *arguments, "--workers", 1)
    found = {}
    for split in report["splits"] or [None]:
        table = readers.open_dataset(report["pack"], split=split).table()
        found |= {path: (split, label) for path, label in zip(table["path"], table["label"])}
    return report, found


def run(heading, number=0):
    command = blocks("guide/published-datasets.md", "sh", heading)[0].splitlines()[number]
    return build(*shlex.split(command)[2:])


def run_other(name):
    text = path_of("guide/published-datasets.md").read_text()
    (arguments,) = re.findall(rf"(?m)^\| {name} \| `(.*)` \|$", text)
    return build(*shlex.split(arguments))


def imagenet_tables(published):
    train = [line.split()[0] for line in published("train_cls.txt") if line]
    val = dict(
        re.match(r"(.+),(\S+)", line).groups() for line in published("LOC_val_solution.csv")[1:]
    )
    return train, val, [line.split()[0] for line in published("LOC_synset_mapping.txt")]


def test_imagenet_from_kaggle(published):
    train, val, synsets = imagenet_tables(published)
    expected = {f"train/{name}.JPEG": ("train", name.split("/")[0]) for name in train}
    expected |= {f"train/{synset}/{synset}_1.JPEG": ("train", synset) for synset in val.values()}
    expected |= {f"val/{name}.JPEG": ("val", synset) for name, synset in val.items()}
    expected["test/ILSVRC2012_test_00000001.JPEG"] = "test", None
    media(*(f"ILSVRC/Data/CLS-LOC/{path}" for path in expected))
    report, found = run("ImageNet from Kaggle")
    assert (found, report["classes"]) == (expected, synsets)


def test_imagenets_list_of_training_files_only_counts_them(published):
    train, _, _ = imagenet_tables(published)
    media(*(f"train/{name}.JPEG" for name in train))
    report, found = build("train", "--labels", "train_cls.txt")
    assert found == {f"{name}.JPEG": (None, name.split("/")[0]) for name in train}
    assert report["warnings"] == []


def test_imagenet_from_its_own_site(published):
    _, val, synsets = imagenet_tables(published)
    synsets = sorted({*val.values(), *synsets[:3]})
    inner = [
        write_tar(Path(f"train/{name}.tar"), {f"{name}_{i}.JPEG": STAND_INS["jpg"] for i in (1, 2)})
        for name in synsets
    ]
    write_tar(Path("ILSVRC2012_img_train.tar"), {tar.name: tar.read_bytes() for tar in inner})
    write_tar(Path("ILSVRC2012_img_val.tar"), {f"{name}.JPEG": STAND_INS["jpg"] for name in val})
    report, found = run("ImageNet from image-net.org")
    assert found == {f"{s}.tar/{s}_{i}.JPEG": (None, s) for s in synsets for i in (1, 2)}
    assert (report["classes"], report["warnings"]) == (synsets, [])
    assert build("train/*.tar", "--label-pattern", r"(n\d+)\.tar")[1] == found
    report, found = run("ImageNet from image-net.org", 1)
    assert found == {f"{name}.JPEG": (None, synset) for name, synset in val.items()}
    assert report["classes"] == synsets


def test_oxford_pets(published):
    rows = [
        (split, *line.split())
        for split in ("trainval", "test")
        for line in published(f"annotations/{split}.txt")
    ]
    media(*(f"images/{name}.jpg" for _, name, *_ in rows))
    report, found = run("Oxford-IIIT Pet")
    assert found == {f"{name}.jpg": (split, name.rpartition("_")[0]) for split, name, *_ in rows}
    assert report["warnings"] == []
    tables = "--labels", "annotations/trainval.txt", "--labels", "annotations/test.txt"
    _, found = build("images", *tables, "--label-column", 2, "-o", "by-id")
    assert found == {f"{name}.jpg": (split, label) for split, name, label, *_ in rows}


def test_cub(published):
    paths, labels = (
        dict(line.split() for line in published(f"CUB_200_2011/{name}.txt"))
        for name in ("images", "image_class_labels")
    )
    assert {line.split()[1] for line in published("CUB_200_2011/train_test_split.txt")} == {"1"}
    lines("CUB_200_2011/train_test_split.txt", *(f"{i} {int(i) % 2}" for i in reversed(paths)))
    lines("CUB_200_2011/classes.txt", *(f"{i} {i:03}.Bird" for i in range(1, 8)))
    media(*(f"CUB_200_2011/images/{path}" for path in paths.values()))
    report, found = run("CUB-200-2011")
    splits = {i: ("test", "train")[int(i) % 2] for i in paths}
    assert found == {path: (splits[i], f"{labels[i]:0>3}.Bird") for i, path in paths.items()}
    assert report["classes"][1] == "001.Bird"

    published("CUB_200_2011/train_test_split.txt")
    names = "train_test_split", "images", "image_class_labels"
    tables = [word for name in names for word in ("--labels", f"CUB_200_2011/{name}.txt")]
    report, found = build("CUB_200_2011/images", *tables, "-o", "guessed")
    assert found == {path: ("train", labels[i]) for i, path in paths.items()}
    assert "1 was taken for train" in report["warnings"][0]


def test_celeba(published):
    _, names, *rows = (line.split() for line in published("list_attr_celeba.txt"))
    lines("list_eval_partition.txt", *(f"{row[0]} {i % 3}" for i, row in enumerate(rows)))
    media(*(f"img_align_celeba/{row[0]}" for row in rows), "img_align_celeba/202599.jpg")
    report, found = run("CelebA")
    assert report["classes"] == names
    assert found == {
        file: (("train", "val", "test")[i % 3], [n for n, flag in zip(names, flags) if flag == "1"])
        for i, (file, *flags) in enumerate(rows)
    }
    arguments = "--labels", "list_attr_celeba.txt", "--label-column", "Smiling", "-o", "smiles"
    build("img_align_celeba", *arguments)
    smiles = {row[0]: int(row[1 + names.index("Smiling")] == "1") for row in rows}
    assert {path: sample["label"] for path, sample in by_path("smiles").items()} == smiles


def test_isic(published):
    (_, *names), *rows = (
        line.split(",") for line in published("ISIC_2019_Training_GroundTruth.csv")
    )
    media(*(f"ISIC_2019_Training_Input/{row[0]}.jpg" for row in rows))
    report, found = run("ISIC 2019")
    assert (report["classes"], report["warnings"]) == (names, [])
    assert found == {f"{file}.jpg": (None, names[flags.index("1")]) for file, *flags in rows}


def test_flickr8k(published):
    captions = {}
    for line in published("Flickr8k.token.txt"):
        file, caption = re.fullmatch(r"(.+?)#\d\s(.*)", line).groups()
        captions.setdefault(file, []).append(caption.strip())
    media(*(f"Flicker8k_Dataset/{file}" for file in captions))
    splits = {name: list(captions)[i::3] for i, name in enumerate(("train", "dev", "test"))}
    for name, files in splits.items():
        lines(f"Flickr_8k.{name}Images.txt", *files)
    report, _ = run("Flickr8k")
    assert (report["label_type"], report["warnings"]) == (None, [])
    for name, files in splits.items():
        found = {
            path: sample["text"] for path, sample in by_path(report["pack"], split=name).items()
        }
        assert found == {file: captions[file] for file in files}


def test_speech_commands(published):
    splits = {
        path: name
        for name in ("validation", "testing")
        for path in published(f"speech_commands/{name}_list.txt")
    }
    splits |= {
        f"{word}/0000000{i}_nohash_0.wav": "train" for word in ("right", "four") for i in (1, 2)
    }
    media(*(f"speech_commands/{path}" for path in [*splits, "_background_noise_/hum.wav"]))
    report, found = run("Speech Commands")
    assert found == {path: (split, path.split("/")[0]) for path, split in splits.items()}
    assert report["warnings"] == []


def test_common_voice():
    sentences = {"train": '"Come in."', "dev": '"Stop," she said.', "test": "It rains."}
    for split, sentence in sentences.items():
        header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\tlocale\tsegment"
        lines(f"en/{split}.tsv", header, f"ab{split}\tcv_{split}.mp3\t{sentence}\t2\t0\t\t\ten\t")
    media(*(f"en/clips/cv_{name}.mp3" for name in [*sentences, "invalidated"]))
    report, found = run("Common Voice")
    assert found == {f"clips/cv_{split}.mp3": (split, None) for split in sentences}
    for split, sentence in sentences.items():
        assert readers.open_dataset(report["pack"], split=split).table()["sentence"] == [sentence]


def test_ljspeech():
    rows = [
        'LJ001-0001|"Mr. Oak, in 1901|"Mister Oak, in nineteen oh one',
        'LJ001-0002|left."|left."',
    ]
    lines("LJSpeech-1.1/metadata.csv", *rows)
    media("LJSpeech-1.1/wavs/LJ001-0001.wav", "LJSpeech-1.1/wavs/LJ001-0002.wav")
    report, _ = run("LJSpeech")
    samples = sorted(by_path(report["pack"]).items())
    assert [f"{path[:-4]}|{sample['2']}|{sample['3']}" for path, sample in samples] == rows


def test_cityscapes():
    for seed, stem in enumerate(
        ["train/ulm/ulm_000_019", "train/bonn/bonn_001_019", "val/mainz/mainz_0_1"]
    ):
        media(*(f"cityscapes/gtFine/{stem}_gtFine_{name}.png" for name in ("color", "instanceIds")))
        names = f"leftImg8bit/{stem}_leftImg8bit.png", f"gtFine/{stem}_gtFine_labelIds.png"
        write("cityscapes", dict.fromkeys(names, picture(seed, format="PNG")))
    report, _ = run("Cityscapes")
    assert (report["splits"], report["classes"], report["warnings"]) == (
        {"train": 2, "val": 1},
        [],
        [],
    )
    for sample in by_path(report["pack"], split="train", decode="bytes").values():
        assert sample["image"] == sample["mask"]


# For each: the source, its tables, and each sample's split and label.
OTHERS = {
    "Tiny ImageNet": (
        "tiny-imagenet-200",
        {
            "tiny-imagenet-200/val/val_annotations.txt": ["val_0.JPEG\tn02\t0\t32\t44\t62"],
            "tiny-imagenet-200/train/n01/n01_boxes.txt": ["n01_0.JPEG\t0\t10\t63\t58"],
        },
        {
            "train/n01/images/n01_0.JPEG": ("train", "n01"),
            "train/n02/images/n02_0.JPEG": ("train", "n02"),
            "val/images/val_0.JPEG": ("val", "n02"),
            "test/images/test_0.JPEG": ("test", None),
        },
    ),
    "Food-101": (
        "food-101/images",
        {"food-101/meta/train.txt": ["pho/10", "ramen/11"], "food-101/meta/test.txt": ["pho/12"]},
        {
            "pho/10.jpg": ("train", "pho"),
            "ramen/11.jpg": ("train", "ramen"),
            "pho/12.jpg": ("test", "pho"),
        },
    ),
    "Describable Textures": (
        "dtd/images",
        {
            f"dtd/labels/{split}1.txt": [f"{name}/{name}_1.jpg"]
            for split, name in [("train", "woven"), ("val", "lined"), ("test", "grid")]
        },
        {
            "woven/woven_1.jpg": ("train", "woven"),
            "lined/lined_1.jpg": ("val", "lined"),
            "grid/grid_1.jpg": ("test", "grid"),
        },
    ),
    "Stanford Online Products": (
        "products",
        {
            "products/Ebay_train.txt": [
                "image_id class_id super_class_id path",
                "1 1 1 bicycle_final/111_0.jpg",
                "2 2 1 bicycle_final/112_0.jpg",
            ],
            "products/Ebay_test.txt": [
                "image_id class_id super_class_id path",
                "1 3 2 sofa_final/251_0.jpg",
            ],
        },
        {
            "bicycle_final/111_0.jpg": ("train", "1"),
            "bicycle_final/112_0.jpg": ("train", "2"),
            "sofa_final/251_0.jpg": ("test", "3"),
        },
    ),
    "Dogs vs. Cats": (
        "dogs-vs-cats",
        {},
        {
            "train/cat.0.jpg": ("train", "cat"),
            "train/dog.0.jpg": ("train", "dog"),
            "test1/1.jpg": ("test", None),
        },
    ),
    "ChestX-ray14": (
        "nih",
        {
            "nih/Data_Entry_2017.csv": [
                "Image Index,Finding Labels,Follow-up #,Patient ID,OriginalImage[Width,Height],",
                "001_000.png,Edema|Mass,0,1,2682,2749,",
                "002_000.png,No Finding,0,2,2500,2048,",
            ],
            "nih/train_val_list.txt": ["001_000.png"],
            "nih/test_list.txt": ["002_000.png"],
        },
        {
            "images_001/images/001_000.png": ("train", ["Edema", "Mass"]),
            "images_002/images/002_000.png": ("test", ["No Finding"]),
        },
    ),
    "ESC-50": (
        "ESC-50/audio",
        {
            "ESC-50/meta/esc50.csv": [
                "filename,fold,target,category,esc10,src_file,take",
                "1-100-A-0.wav,1,0,dog,True,100,A",
                "5-200-A-10.wav,5,10,rain,True,200,A",
            ]
        },
        {"1-100-A-0.wav": ("train", "dog"), "5-200-A-10.wav": ("test", "rain")},
    ),
    "Pascal VOC segmentation": (
        "VOC2012",
        {
            "VOC2012/ImageSets/Segmentation/train.txt": ["2007_000032"],
            "VOC2012/ImageSets/Segmentation/val.txt": ["2007_000033"],
            "VOC2012/SegmentationClass/2007_000032.png": None,
            "VOC2012/SegmentationClass/2007_000033.png": None,
            "VOC2012/JPEGImages/2007_000027.jpg": None,
        },
        {
            "JPEGImages/2007_000032.jpg": ("train", None),
            "JPEGImages/2007_000033.jpg": ("val", None),
        },
    ),
    "UTKFace": (
        "UTKFace",
        {},
        {"1_0_0_2016.jpg.chip.jpg": (None, 1.0), "26_1_2_2017.jpg.chip.jpg": (None, 26.0)},
    ),
    "DIV2K": (
        "DIV2K",
        {"DIV2K/DIV2K_train_HR/0001.png": None, "DIV2K/DIV2K_valid_HR/0801.png": None},
        {
            "DIV2K_train_LR_bicubic/X2/0001x2.png": ("train", None),
            "DIV2K_valid_LR_bicubic/X2/0801x2.png": ("valid", None),
        },
    ),
    "BUSI": (
        "Dataset_BUSI_with_GT",
        {
            f"Dataset_BUSI_with_GT/{name}.png": None
            for name in (
                "benign/benign (1)_mask",
                "benign/benign (1)_mask_1",
                "normal/normal (1)_mask",
            )
        },
        {"benign/benign (1).png": (None, "benign"), "normal/normal (1).png": (None, "normal")},
    ),
    "Places365": (
        "data_256",
        {
            "places365_train_standard.txt": [
                "/a/airfield/01.jpg 0",
                "/a/alley/01.jpg 1",
                "/b/bar/01.jpg 2",
            ]
        },
        {
            "a/airfield/01.jpg": (None, "0"),
            "a/alley/01.jpg": (None, "1"),
            "b/bar/01.jpg": (None, "2"),
        },
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_well_known_layouts(name):
    source, other_files, expected = OTHERS[name]
    media(*(f"{source}/{path}" for path in expected))
    for path, rows in other_files.items():
        media(path) if rows is None else lines(path, *rows)
    assert run_other(name)[1] == expected
