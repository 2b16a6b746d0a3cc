"""Tiny-ImageNet, miniImageNet and CUB in miniature, and the cache of decoded images."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import arcl_tune
from arcl_tune.config.protocol import DataSettings
from arcl_tune.core.data.benchmark import read_dataset
from arcl_tune.errors import InputError

WNIDS = ["n01", "n02", "n03"]
BIRDS = ["9.Wren", "10.Auk", "11.Tern"]
SPLITS = {"train": 2, "val": 0, "test": 1}  # miniImageNet's files, and the class in each
TINY, MINI, CUB = Path("data/tiny-imagenet-200"), Path("data/mini"), Path("data/CUB_200_2011")
CACHE = Path("cache/arcl-tune/decoded")


def reader_of(name):
    return lambda path, size: read_dataset(DataSettings(name=name, path=path, image_size=size))


read_tiny_imagenet, read_mini_imagenet = reader_of("tiny_imagenet"), reader_of("mini_imagenet")
read_cub, read_folder = reader_of("cub200"), reader_of("folder")


def colour(label, number):
    """Each image has its own, and each class's second image is grey."""
    return (40 + 70 * label,) * 3 if number == 1 else (20 + 80 * label, 10 + 20 * number, 200)


def write_image(path, label, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    mode, kind = {1: ("L", "JPEG"), 2: ("CMYK", "JPEG"), 3: ("RGBA", "PNG")}.get(
        number, ("RGB", "JPEG")
    )
    Image.new("RGB", (12 + number, 10), colour(label, number)).convert(mode).save(path, kind)
    for stray in (".DS_Store", f"._{path.name}", "Thumbs.db"):
        path.with_name(stray).write_text("not an image")


def write_index(path, lines):
    path.write_text("\r\n".join([*lines, "", " ", ""]), encoding="utf-8-sig")


def write_tiny(train="train/{}/images", val="val/images"):
    annotations = []
    for label, wnid in enumerate(WNIDS):
        names = [f"{wnid}_{number}.JPEG" for number in range(4)]
        for number, name in enumerate(names):
            write_image(TINY / train.format(wnid) / name, label, number)
        write_index(TINY / f"train/{wnid}/{wnid}_boxes.txt", [f"{n}\t0\t0\t9\t9" for n in names])
        for number in (4, 5):
            name = f"val_{number}{2 - label}.JPEG"
            write_image(TINY / val.format(wnid) / name, label, number)
            annotations.append(f"{name}\t{wnid}\t0\t0\t9\t9")
    write_image(TINY / "train/__MACOSX/n01/n01_0.JPEG", 0, 0)
    write_index(TINY / "val/val_annotations.txt", sorted(annotations))
    write_index(TINY / "wnids.txt", WNIDS[::-1])


def write_mini(images="images"):
    for split, label in SPLITS.items():
        wnid = WNIDS[label]
        names = [f"{wnid}{number:04}.jpg" for number in range(12)]
        for number, name in enumerate(names):
            write_image(MINI / images.format(wnid) / name, label, number)
        write_index(
            MINI / f"{split}.csv", ["filename,label", *(f"{n},{wnid}" for n in names[::-1])]
        )


def write_pickle(split, label, text=str, protocol=4, count=12, **replaced):
    pixels = np.array([np.full((84, 84, 3), colour(label, n)) for n in range(count)], np.uint8)
    rows = list(np.arange(count)[::-1])
    content = {"image_data": pixels, "class_dict": {text(WNIDS[label]): rows}} | replaced
    MINI.mkdir(parents=True, exist_ok=True)
    (MINI / f"mini-imagenet-cache-{split}.pkl").write_bytes(
        pickle.dumps({text(key): value for key, value in content.items()}, protocol)
    )


def write_pickles(**options):
    for split, label in SPLITS.items():
        write_pickle(split, label, **options)


def write_cub():
    images = list(enumerate([(label, number) for label in range(3) for number in range(5)], 1))
    for _, (label, number) in images:
        write_image(CUB / f"images/{BIRDS[label]}/{number}.jpg", label, number)
    write_index(CUB / "images.txt", [f"{i} {BIRDS[c]}/{n}.jpg" for i, (c, n) in images])
    write_index(CUB / "image_class_labels.txt", [f"{i} {c + 9}" for i, (c, _) in images[::-1]])
    write_index(CUB / "train_test_split.txt", [f"{i} {n % 2}" for i, (_, n) in images])
    write_index(CUB / "classes.txt", [f"{c + 9} {name}" for c, name in enumerate(BIRDS)])


def assert_holds(dataset, size, train_numbers, test_numbers, class_names=WNIDS):
    assert dataset.class_names == class_names
    for part, numbers in ((dataset.train, train_numbers), (dataset.test, test_numbers)):
        expected = np.array([colour(label, number) for label in range(3) for number in numbers])
        assert part.labels.tolist() == [label for label in range(3) for _ in numbers]
        assert part.images.shape == (len(expected), size, size, 3)
        assert np.abs(part.images - expected[:, None, None]).max() <= 3
        assert isinstance(part.images, np.memmap) and not part.images.flags.writeable
        assert (part.images.dtype, part.labels.dtype) == (np.uint8, np.int64)


def assert_tiny_reads(root=TINY, size=None):
    assert_holds(read_tiny_imagenet(root, size), size or 64, range(4), (4, 5))


@pytest.mark.parametrize("train", ["train/{}/images", "train/{}"])
@pytest.mark.parametrize("val", ["val/images", "val/{}", "val/images/{}", "val/{}/images"])
def test_tiny_imagenet(train, val):
    write_tiny(train, val)
    assert_tiny_reads()
    if val != "val/images":
        (TINY / "val/val_annotations.txt").unlink()
        assert_tiny_reads()


def test_tiny_imagenet_whose_val_images_were_copied_into_class_folders():
    write_tiny()
    write_tiny(val="val/{}")
    assert_tiny_reads()


@pytest.mark.parametrize(
    "write",
    [
        write_mini,
        lambda: write_mini("images/{}"),
        write_pickles,
        lambda: write_pickles(protocol=5),
        lambda: write_pickles(text=str.encode, protocol=2),
    ],
)
def test_mini_imagenet(write):
    write()
    for size in (None, 16):
        assert_holds(read_mini_imagenet(MINI, size), size or 84, range(10), (10, 11))


def test_mini_imagenet_with_the_longer_name_of_its_validation_pickle():
    write_pickles()
    (MINI / "mini-imagenet-cache-val.pkl").rename(MINI / "mini-imagenet-cache-validation.pkl")
    assert_holds(read_mini_imagenet(MINI.parent, None), 84, range(10), (10, 11))


def test_cub():
    write_cub()
    assert_holds(read_cub(CUB, None), 224, (1, 3), (0, 2, 4), BIRDS)
    (CUB / "classes.txt").unlink()
    write_image(CUB / "images/9.Wren/1_rgb.jpg", 0, 0)
    assert_holds(read_cub(CUB, 8), 8, (1, 3), (0, 2, 4), BIRDS)


def test_each_benchmark_is_found_from_the_folder_above():
    write_tiny(), write_mini(), write_cub()
    assert_tiny_reads(Path("data"))
    assert_holds(read_mini_imagenet(Path("data"), 8), 8, range(10), (10, 11))
    assert read_cub(Path("data"), 8).class_names == BIRDS
    shutil.copytree(CUB, "data/other")
    with pytest.raises(InputError, match=r"several folders .*: CUB_200_2011, other"):
        read_cub(Path("data"), 8)


def remove(pattern):
    def damage(root):
        for path in list(root.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    return damage


def edit(file, old, new=""):
    return lambda root: (root / file).write_text((root / file).read_text().replace(old, new))


def cut(file, keep=-20):
    return lambda root: (root / file).write_bytes((root / file).read_bytes()[:keep])


def repickle(label=0, **options):
    return lambda root: write_pickle("val", label, **options)


BENCHMARKS = {
    "tiny": (write_tiny, read_tiny_imagenet, TINY, "Tiny-ImageNet"),
    "csv": (write_mini, read_mini_imagenet, MINI, "miniImageNet"),
    "pkl": (write_pickles, read_mini_imagenet, MINI, "miniImageNet"),
    "cub": (write_cub, read_cub, CUB, "CUB-200"),
}
VAL_PICKLE = "mini-imagenet-cache-val.pkl"


@pytest.mark.parametrize(
    ("name", "damages", "cause"),
    [
        ("tiny", [remove("wnids.txt")], "absent: wnids.txt"),
        ("tiny", [remove("val/*.txt")], "absent: val/val_annotations.txt"),
        ("tiny", [remove("train/n02")], "no images in train/: n02"),
        ("tiny", [remove("train/*/images/n0?_3.JPEG")], "boxes.txt but absent.*: n01_3.JPEG"),
        ("tiny", [remove("**/*_boxes.txt"), remove("**/n02_3.JPEG")], r"than 4 .*: n02 \(3\)"),
        ("tiny", [remove("val/images")], "absent from val/: val_40.JPEG .* and 1 more"),
        ("tiny", [edit("wnids.txt", "n03")], "not in wnids.txt: n03"),
        ("tiny", [cut("val/val_annotations.txt", 78)], "not listed in .*val_50.JPEG"),
        ("tiny", [cut("val/val_annotations.txt", 85)], "fewer than 2 columns"),
        ("tiny", [edit("val/val_annotations.txt", "40.JPEG\tn03", "40.JPEG\tn01")], "in val/: n02"),
        ("tiny", [cut("train/n03/images/n03_0.JPEG", -4)], "n03_0.JPEG cannot .*truncated"),
        ("csv", [remove("val.csv")], "absent: val.csv"),
        ("csv", [remove("images/n020007.jpg")], "absent from images/: n020007.jpg"),
        ("csv", [cut("val.csv", 19)], "not listed in .*n010000.jpg"),
        ("csv", [edit("val.csv", "n010007", "n010008")], "listed twice .*n010008.jpg"),
        ("csv", [remove("*/n010007.jpg"), edit("val.csv", "n010007.jpg,n01")], r"n01 \(11\)"),
        ("pkl", [remove(VAL_PICKLE)], f"absent: {VAL_PICKLE}"),
        ("pkl", [cut(VAL_PICKLE, 5000)], f"{VAL_PICKLE}: .*truncated"),
        ("pkl", [repickle(count=11)], r"n01 \(11\)"),
        ("pkl", [repickle(label=1)], "in two .pkl files: n02"),
        ("pkl", [repickle(class_dict={"n01": [0] * 12})], "each of the 12 images once"),
        ("pkl", [repickle(image_data=np.zeros((12, 8, 8, 3)))], "float64"),
        ("pkl", [repickle(image_data=os.getcwd)], "refers to posix.getcwd"),
        ("cub", [remove("train_test_split.txt")], "absent: train_test_split.txt"),
        ("cub", [remove("images/10.Auk")], "absent from images/: 10.Auk/0.jpg"),
        ("cub", [edit("images.txt", "15 11.Tern/4.jpg")], "not in images.txt: 15"),
        ("cub", [edit("images.txt", "Tern/4", "Tern/3")], "twice in images.txt: 11.Tern/3"),
        ("cub", [edit("image_class_labels.txt", "15 11", "15 9")], "one to one: 11.Tern"),
        ("cub", [edit("train_test_split.txt", "15 0", "15 2")], "other than 0 and 1"),
        ("cub", [edit("train_test_split.txt", " 0", " 1")], "no test image: 10.Auk"),
        (
            "cub",
            [edit("classes.txt", "11.Tern", "11.Tern\n12 12.Owl")],
            "disagree on these classes: 12.Owl",
        ),
        (
            "cub",
            [lambda root: write_image(root / "images/12.Owl/0.jpg", 0, 0)],
            "not listed in images.txt: 12.Owl",
        ),
    ],
)
def test_an_incomplete_benchmark_is_refused_even_once_cached(name, damages, cause):
    write, read, root, title = BENCHMARKS[name]
    write()
    read(root, 8)
    for damage in damages:
        damage(root)
    with pytest.raises(InputError, match=f"^{title} in .*{cause}.*\nThe expected layout "):
        read(root, 8)
    assert not list(CACHE.glob("*.partial"))


@pytest.mark.parametrize("read", [read_tiny_imagenet, read_mini_imagenet, read_cub])
def test_a_missing_folder_or_a_packed_archive(read):
    with pytest.raises(InputError, match=r"no such folder\.\nThe expected layout "):
        read(Path("data"), None)
    write_cub()
    archive = Path(shutil.make_archive("downloads/packed", "zip", root_dir="data"))
    for root in (archive, archive.parent):
        with pytest.raises(InputError, match=r"archive \(packed\.zip\), unpack it"):
            read(root, None)


def test_a_moved_dataset_is_not_decoded_again_but_its_totals_are_still_reported(capsys):
    write_tiny()
    assert_tiny_reads()
    assert capsys.readouterr().err.startswith("Decoding 18 images")
    assert_tiny_reads(TINY.rename("moved"))
    assert capsys.readouterr().err == (
        "Warning: moved holds 3 classes with 12 training and 6 test images. "
        "The real Tiny-ImageNet has 200 classes with 100,000 training and 10,000 test images.\n"
    )


def test_changed_or_relabelled_images_are_decoded_again():
    write_tiny()
    assert_tiny_reads()
    assert_tiny_reads(size=8)
    edit("val/val_annotations.txt", "40.JPEG\tn03", "40.JPEG\tn01")(TINY)
    edit("val/val_annotations.txt", "42.JPEG\tn01", "42.JPEG\tn03")(TINY)
    assert np.allclose(read_tiny_imagenet(TINY, 8).test.images[0], colour(2, 4), atol=3)
    write_image(TINY / "train/n01/images/n01_0.JPEG", 2, 0)
    assert np.allclose(read_tiny_imagenet(TINY, 8).train.images[0], colour(2, 0), atol=3)


def test_the_folder_reader_is_cached_and_sees_added_and_rewritten_images(capsys):
    def shades(**files):
        for name, shade in files.items():
            path = Path("own", *name.split("_")).with_suffix(".bmp")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), 100 + shade).save(path)
            os.utime(path, (shade, shade))
        return (read_folder(Path("own"), None).train.images[:, 0, 0, 0] - 100).tolist()

    assert shades(train_cat_a=1, test_cat_a=2) == shades() == [1]
    assert capsys.readouterr().err.count("Decoding") == 1
    assert shades(train_cat_a=3) == [3]
    assert shades(train_cat_b=4) == [3, 4]


def test_images_decoded_in_threads_keep_their_order():
    pixels = np.random.default_rng(0).integers(256, size=(200, 64, 64, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        path = Path("own", "train" if number < 150 else "test", "cat", f"{number:03}.bmp")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    dataset = read_folder(Path("own"), None)
    assert np.array_equal(dataset.train.images, pixels[:150])
    assert np.array_equal(dataset.test.images, pixels[150:])


def test_cached_pickles_are_not_opened_again(monkeypatch):
    write_pickles()
    read_mini_imagenet(MINI, 8)
    monkeypatch.delattr("arcl_tune.core.data.mini_imagenet.load_pickle")
    assert_holds(read_mini_imagenet(MINI, 8), 8, range(10), (10, 11))


@pytest.mark.parametrize("keep", [0, 50, -1])
def test_a_truncated_cache_file_is_rebuilt(keep):
    write_tiny()
    assert_tiny_reads()
    (path,) = CACHE.glob("*.npy")
    cut(path.name, keep)(CACHE)
    assert_tiny_reads()


def test_an_unwritable_cache_folder():
    write_tiny()
    Path("cache").write_text("a file in its place")
    with pytest.raises(
        InputError, match=r"(?s)^the decoded images cannot be stored .*XDG_CACHE_HOME"
    ):
        read_tiny_imagenet(TINY, None)


def start_reader(preparation):
    script = f"""
import fcntl, os, pathlib, resource, signal, sys
from arcl_tune.core.data.tiny_imagenet import TINY_IMAGENET
{preparation}
print(TINY_IMAGENET.read(pathlib.Path("data"), None).train.images.sum())
"""
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": str(Path(arcl_tune.__file__).parents[1])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def bytes_in_the_cache():
    return sum(path.stat().st_size for path in CACHE.iterdir())


def test_a_cache_folder_that_fills_up():
    write_tiny()
    reader = start_reader("resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))")
    assert "Set XDG_CACHE_HOME" in reader.communicate()[1]
    assert bytes_in_the_cache() == 0


def test_a_killed_decode_is_never_read_and_its_litter_is_cleared():
    write_tiny()
    reader = start_reader("os.fsync = lambda _: signal.raise_signal(signal.SIGKILL)")
    reader.communicate()
    assert reader.returncode == -signal.SIGKILL
    large = 18 * 64 * 64 * 3
    assert bytes_in_the_cache() > large and not any(CACHE.glob("*.npy"))
    assert_tiny_reads(size=8)
    assert 0 < bytes_in_the_cache() < large / 10


def test_two_processes_that_both_miss_the_cache_decode_once():
    write_tiny()
    pause = "fcntl.flock = lambda *args, lock=fcntl.flock: (input('missed\\n'), lock(*args))"
    readers = [start_reader(pause) for _ in range(2)]
    assert [reader.stdout.readline() for reader in readers] == ["missed\n"] * 2
    for reader in readers:
        print(file=reader.stdin, flush=True)
    sums, messages = zip(*(reader.communicate() for reader in readers), strict=True)
    assert "".join(messages).count("Decoding") == 1
    assert_tiny_reads()
    assert [int(total) for total in sums] == [read_tiny_imagenet(TINY, 64).train.images.sum()] * 2
