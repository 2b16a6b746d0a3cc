"""torchvision's downloads, kept in the user's cache folder."""

import contextlib
import http.client
import sys
import tempfile
from pathlib import Path

from arcl_tune.core.data.cache import cache_root
from arcl_tune.errors import InputError

_TORCHVISION_CLASSES = {
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}


def cached_folder(name: str) -> Path:
    """The dataset's folder, which appears only once a download is whole."""
    cache = cache_root()
    folder = cache / name
    if folder.is_dir():
        return folder
    from torchvision import datasets

    print(f"Downloading {name} to {folder}", file=sys.stderr)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            staged = Path(scratch) / name
            with contextlib.redirect_stdout(sys.stderr):
                getattr(datasets, _TORCHVISION_CLASSES[name])(str(staged), download=True)
            if not folder.is_dir():  # another study may have been quicker
                staged.rename(folder)
    except (OSError, RuntimeError, http.client.HTTPException) as error:
        raise InputError(
            f"could not download {name}: {error}\n"
            "Without a network, set data.path to a folder that holds its files."
        ) from None
    return folder
