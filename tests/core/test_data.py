"""Reading datasets, splitting them and ordering their classes."""

import gzip
import hashlib
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pytest import approx
from sklearn.datasets import load_digits
from torchvision import datasets

import arcl_tune
from arcl_tune.config.protocol import DataSettings
from arcl_tune.core.data.benchmark import class_sequence, load_benchmark, read_dataset
from arcl_tune.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(40) % 10


def read(name, path=None, **settings):
    return read_dataset(DataSettings(name=name, path=path, **settings))


def pictures(part):
    return {image.tobytes() for image in part.images}


def write_npz(x=PIXELS, y=LABELS, **replaced):
    np.savez("own.npz", **{"x_train": x, "y_train": y, "x_test": x, "y_test": y} | replaced)
    return Path("own.npz")


def test_validation_is_stratified_and_carved_from_the_training_set():
    val, test = (load_benchmark(DataSettings(val_fraction=0.25), s) for s in ("val", "test"))
    assert not pictures(val.train) & pictures(val.scored)
    assert pictures(val.train) | pictures(val.scored) == pictures(test.train)
    assert not pictures(test.train) & pictures(test.scored)
    share = np.bincount(val.scored.labels) / np.bincount(test.train.labels)
    assert share == approx(np.full(10, 0.25), abs=0.005)


def test_digits_are_scikit_learns():
    theirs = load_digits()
    ours = read("digits")
    for label in range(10):
        images = np.rint(theirs.images[theirs.target == label, ..., None] * 255 / 16)
        assert np.array_equal(ours.test.images[ours.test.labels == label], images[::5])
        others = np.delete(images, np.s_[::5], axis=0)
        assert np.array_equal(ours.train.images[ours.train.labels == label], others)


def test_reading_data_does_not_import_torch():
    script = """
import sys
from arcl_tune.config.protocol import DataSettings
from arcl_tune.core.data.benchmark import load_benchmark
load_benchmark(DataSettings(), "val")
assert "torch" not in sys.modules
"""
    root = Path(arcl_tune.__file__).parents[1]
    assert subprocess.run([sys.executable, "-c", script], cwd=root).returncode == 0


def test_subsets_are_per_class():
    small = load_benchmark(DataSettings(train_per_class=7, eval_per_class=3), "val")
    assert set(np.bincount(small.train.labels)) == {7}
    assert set(np.bincount(small.scored.labels)) == {3}


def test_statistics_are_those_of_the_training_pixels():
    mean, std = load_benchmark(
        DataSettings(name="npz", path=write_npz()), "test"
    ).channel_statistics()
    assert mean == approx((PIXELS / 255).mean(axis=(0, 1, 2)))
    assert std == approx((PIXELS / 255).std(axis=(0, 1, 2)))


def test_the_digest_covers_what_a_run_sees_and_nothing_else():
    def digest(split, **arrays):
        return load_benchmark(DataSettings(name="npz", path=write_npz(**arrays)), split).digest

    assert digest("val") == digest("val", y_test=LABELS[::-1])
    assert digest("test") != digest("test", y_test=LABELS[::-1])
    assert digest("val") != digest("val", x_train=PIXELS[::-1])


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": PIXELS.transpose(0, 3, 1, 2)},
        {"x": (PIXELS / 255).astype(np.float32)},
        {"x": PIXELS.astype(np.int64)},
        {"y": LABELS[:, None]},
        {"y": LABELS + 1},
        {"y": LABELS.astype(float)},
        {"y": (LABELS + 5).astype(str)},
        {"y": (LABELS * 4.0).astype(str)},
        {"y": np.array([f"{' ' * (index > 20)}{label}" for index, label in enumerate(LABELS)])},
        {"y": np.array(list("abcdefghij"))[LABELS]},
        {"y": np.char.encode(np.array(list("abcdefghié")), "utf-8")[LABELS]},
    ],
)
def test_arrays_as_people_save_them(arrays):
    train = read("npz", write_npz(**arrays)).train
    assert np.array_equal(train.images, PIXELS) and np.array_equal(train.labels, LABELS)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": (PIXELS / 255 - 0.5) / 0.25}, "not normalised"),
        ({"x": PIXELS // 16}, "from 0 to 15"),
        ({"x": PIXELS - 128.0}, "from -128 to 127.*not normalised"),
        ({"x": PIXELS / 127.5 - 1}, "from -1 to 1.*not normalised"),
        ({"x": PIXELS / 255 - 0.01}, "from -0.01 to 0.99.*not normalised"),
        ({"x": PIXELS / 250}, "from 0 to 1.02.*not normalised"),
        ({"x": PIXELS + 1.0}, "from 1 to 256"),
        ({"x": PIXELS // 16 + 1.0}, "from 1 to 16"),
        ({"x": PIXELS / 2}, "not whole numbers.*divide them by 255"),
        ({"x": np.full((40, 8, 8), np.nan)}, "nan"),
        ({"x": PIXELS.reshape(40, -1)}, "has shape"),
        ({"y": np.eye(10)[LABELS] + np.eye(10)[LABELS // 5 * 5]}, "row 0 is not one-hot"),
        ({"y": np.eye(10, dtype=bool)[LABELS] | (np.arange(10) == 0)}, "row 1 .*multi-label"),
        ({"y": np.eye(10)[LABELS, :9]}, "row 9 is not one-hot"),
        ({"y": np.eye(10)[LABELS] * 0.9 + 0.01}, "soft labels"),
        ({"y": np.eye(10)[LABELS, None]}, "one label per image"),
        ({"X_train": PIXELS}, "X_train and x_train are names for the same array"),
        ({"test_labels": LABELS}, "test_labels and y_test are names for the same array"),
        ({"y": LABELS / 3}, "not whole"),
        ({"y": LABELS[:-1]}, "40 images"),
        ({"x_test": PIXELS / 255 / 255}, "x_test holds float64 from 0 to 0.003922"),
        ({"x": PIXELS.reshape(40, -1, 3)}, "sides of at least 4"),
        ({"x": PIXELS.reshape(40, 1, 1, -1)}, "sides of at least 4"),
        ({"y": LABELS.astype(object)}, r"y_train: Object arrays.*astype\(str\)"),
        ({"y": np.where(LABELS, LABELS, np.nan).astype(str)}, "without a label: 'nan'"),
        ({"y": np.array(["01", *LABELS[1:].astype(str)])}, "01 and 1 are one number"),
        ({"y_test": LABELS + 1}, "y_train lacks: 10"),
        ({"y_test": LABELS % 9}, "class 9 has no image"),
        ({"x_test": PIXELS[:, :8]}, "x_test's"),
        ({"y": LABELS % 7}, "7 classes do not divide into 5"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(arrays, cause):
    with pytest.raises(InputError, match=cause):
        load_benchmark(DataSettings(name="npz", path=write_npz(**arrays)), "test")


def write_folder(images=PIXELS):
    for part in ("train", "test"):
        for index, label in enumerate(LABELS):
            path = Path("own", part, str(label + 5), f"{index:02}.PNG")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[index]).save(path)
        for stray in (".DS_Store", "5/._00.PNG", "5/Thumbs.db"):
            Path("own", part, stray).write_text("not an image")
    return Path("own")


@pytest.mark.parametrize("images", [PIXELS, PIXELS[..., 0]], ids=["colour", "grey"])
def test_a_folder_with_stray_files(images):
    dataset, order = read("folder", write_folder(images)), np.argsort(LABELS, kind="stable")
    assert dataset.class_names == [str(name) for name in range(5, 15)]
    assert np.array_equal(dataset.train.images.squeeze(), images[order])
    assert np.array_equal(dataset.train.labels, LABELS[order])


def test_linked_folders_and_rare_suffixes_are_read():
    root = write_folder()
    Path("more").mkdir()
    Image.fromarray(PIXELS[0]).save("more/saved by a browser.jfif")
    (root / "train/5/more").symlink_to(Path("more").absolute())
    assert np.bincount(read("folder", root).train.labels)[:2].tolist() == [5, 4]


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_an_image_is_turned_as_it_is_displayed(suffix):
    stored, exif = PIXELS[0, :20, :, 0], Image.Exif()
    exif[0x0112] = 6  # a quarter turn clockwise
    for part in ("train", "test"):
        Path("own", part, "a").mkdir(parents=True)
        Image.fromarray(stored).save(f"own/{part}/a/0.{suffix}", exif=exif)
    assert np.array_equal(read("folder", "own").train.images[0, ..., 0], np.rot90(stored, -1))


def test_two_folders_that_differ_only_in_their_pixels_are_not_taken_for_each_other():
    for name, pixels in (("clean", PIXELS[0]), ("inverted", ~PIXELS[0])):
        for part in ("train", "test"):
            (file := Path(name, part, "a/0.bmp")).parent.mkdir(parents=True)
            Image.fromarray(pixels).save(file)
            os.utime(file, (0, 0))
        assert np.array_equal(read("folder", name).train.images[0], pixels)
        time.sleep(0.02)  # a tick of the file system's clock


@pytest.mark.parametrize(
    ("images", "file", "options", "cause"),
    [
        (PIXELS // 128, "train/5/odd.png", {}, "test: no pixel exceeds 16"),
        (PIXELS[..., 0], "test/5/odd.png", {}, "some in test have colour"),
        (PIXELS, "test/5/odd.tif", {"append_images": [Image.new("L", (32, 32))]}, "several pages"),
        (PIXELS, os.fsdecode(b"test/caf\xe9/odd.png"), {}, "is not UTF-8"),
    ],
    ids=["dark", "colour", "pages", "Latin-1"],
)
def test_a_folder_that_would_be_misread_is_refused(images, file, options, cause):
    path = write_folder(images) / file
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(PIXELS[0]).save(path, **options)
    with pytest.raises(InputError, match=cause):
        read("folder", "own")


def test_a_folder_with_mixed_sizes_or_a_broken_image():
    root = write_folder()
    Image.new("L", (50, 20)).save(root / "test/7/odd.jpg")
    with pytest.raises(InputError, match=r"odd\.jpg is 50 × 20.*data\.image_size"):
        read("folder", root)
    assert read("folder", root, image_size=16).test.images.shape == (41, 16, 16, 3)
    Image.new("RGBA", (32, 32)).save(root / "test/7/odd.jpg", "PNG")
    with pytest.raises(InputError, match="transparent pixels"):
        read("folder", root)
    (root / "test/7/odd.jpg").write_text("broken")
    with pytest.raises(InputError, match=r"odd\.jpg is damaged"):
        read("folder", root)


@pytest.mark.parametrize(("folder", "suffix"), [(".", ".gz"), ("FashionMNIST/raw", "")])
def test_idx_files(folder, suffix):
    grey = PIXELS[:, :28, :28, 0]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for prefix in ("train", "t10k"):
        for name, content in {
            "images-idx3": struct.pack(">4i", 2051, 40, 28, 28) + grey.tobytes(),
            "labels-idx1": struct.pack(">2i", 2049, 40) + bytes(LABELS.tolist()),
        }.items():
            path = Path(folder, f"{prefix}-{name}-ubyte{suffix}")
            path.write_bytes(gzip.compress(content) if suffix else content)
    test = read("fashion_mnist", Path()).test
    assert np.array_equal(test.images[..., 0], grey) and np.array_equal(test.labels, LABELS)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match="damaged or incomplete"):
        read("fashion_mnist", Path())


def write_cifar(folder, files, label_key):
    Path(folder).mkdir()
    batch = {b"data": PIXELS.transpose(0, 3, 1, 2).reshape(40, -1), label_key: LABELS.tolist()}
    for file in files:
        Path(folder, file).write_bytes(pickle.dumps(batch, protocol=2))


def test_cifar10_files():
    write_cifar("cifar-10-batches-py", [f"data_batch_{n}" for n in range(1, 6)], b"labels")
    with pytest.raises(InputError, match="has no cifar-10-batches-py/test_batch"):
        read("cifar10", Path())
    test_batch = Path("cifar-10-batches-py/test_batch")
    test_batch.write_bytes(pickle.dumps(os.getcwd))
    with pytest.raises(InputError, match=r"refers to posix\.getcwd"):
        read("cifar10", Path())
    test_batch.write_bytes(test_batch.with_name("data_batch_1").read_bytes())
    dataset = read("cifar10", test_batch.parent)
    assert len(dataset.train.labels) == 200 and np.array_equal(dataset.test.images, PIXELS)


@pytest.fixture
def served_folder():
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_is_cached_only_when_whole(served_folder, monkeypatch):
    """torchvision's own download, pointed at a miniature archive."""
    write_cifar("cifar-100-python", ["train", "test"], b"fine_labels")
    archive = Path("source.tar.gz")
    with tarfile.open(archive, "w:gz") as tar:
        tar.add("cifar-100-python")
    whole, attempts = archive.read_bytes(), []

    class Miniature(datasets.CIFAR100):
        url, tgz_md5 = f"{served_folder}/{archive}", hashlib.md5(whole).hexdigest()

        def __init__(self, root, download):
            self.root = root
            attempts.append(root)
            self.download()

    monkeypatch.setattr(datasets, "CIFAR100", Miniature)
    archive.write_bytes(whole[:100])
    with pytest.raises(InputError, match=r"(?s)cifar100 could not be downloaded.*data\.path"):
        read("cifar100")
    assert not list(Path("cache/arcl-tune").glob("[!.]*"))
    archive.write_bytes(whole)
    with ThreadPoolExecutor(3) as pool:
        copies = list(pool.map(read, ["cifar100"] * 3))
    assert all(np.array_equal(each.train.images, PIXELS) for each in copies)
    assert len(attempts) == 2
    archive.unlink()
    assert np.array_equal(read("cifar100").test.labels, LABELS)


def ordered(order, seed=0, labels=LABELS):
    settings = DataSettings(name="npz", path=write_npz(y=labels), class_order=order)
    return load_benchmark(settings, "test").arranged(settings, seed)


@pytest.mark.parametrize(
    ("order", "labels", "first"),
    [
        ("3,1,2,4,5,6,7,8,10,9", LABELS + 1, "3"),
        ("c,a,b,d,e,f,g,h,j,i", np.array(list("abcdefghij"))[LABELS], "c"),
        ("2,0,1,3,4,5,6,7,9,8", np.array(list("abcdefghij"))[LABELS], "c"),
    ],
)
def test_a_given_class_order_moves_each_class_with_its_images(order, labels, first):
    benchmark = ordered(order, labels=labels)
    assert benchmark.class_names[0] == first
    for part in (benchmark.train, benchmark.scored):
        assert part.labels[:10].tolist() == [1, 2, 0, 3, 4, 5, 6, 7, 9, 8]
        assert [benchmark.class_names[label] for label in part.labels] == list(labels.astype(str))


def test_a_seeded_class_order_follows_the_seed():
    first, again, other = (ordered("seed", seed).class_names for seed in (0, 0, 1))
    assert first == again != other and sorted(first) == ordered("label").class_names != first


@pytest.mark.parametrize("seed", [0, 7])
def test_the_class_order_1993_is_the_customary_one_whatever_the_runs_seed(seed):
    sequence = class_sequence("1993", [f"class {label}" for label in range(100)], seed)
    assert sequence[:6] == [68, 56, 78, 8, 23, 84] and sorted(sequence) == list(range(100))


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ("1,2,3,4,5,6,7,8,9,10", "unknown: 10"),
        ("0,1,2,3,4,5,6,7,8,8", "listed twice: 8"),
        ("0,1,2,3,4,5,6,7", "missing: 8, 9"),
    ],
)
def test_a_class_order_lists_every_class_once(order, cause):
    with pytest.raises(InputError, match=cause):
        ordered(order)
