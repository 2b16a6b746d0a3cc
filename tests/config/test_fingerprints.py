"""A run keeps the fingerprint that release 0.1.0 gave it. Never regenerate these."""

import pytest

from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.resolve import resolve
from arcl_tune.study.store.identity import DATA, fingerprint

RELEASED = {
    "sgd": "fa04b55fb74c",
    "joint": "c19a1510cafd",
    "er": "bdf9ed13af9c",
    "der": "7e99c945e277",
    "derpp": "bc852ec7f10e",
    "xder": "c2c56f67a2d2",
    "xder_rpc": "8e20f67c7462",
    "er_ace": "b2c9e61a2a20",
    "icarl": "c9e933bfe609",
    "gdumb": "76086b9b97cb",
    "gss": "1960db380608",
    "aser": "dca87311f446",
    "flair": "e627e2827b12",
    "none": "981dd7a6e0a6",
    "trades": "bdb7f69f74b4",
    "fat": "e1678ad88696",
    "lbgat": "7b8e2d3b32f3",
    "score": "2228fff3162c",
    "everything": "83bdf4311a06",
}
EVERYTHING = {
    **{f"{name}.enabled": True for name in ("aflc", "raer", "lider", "ssgd", "ewc", "laplace")},
    **{"aflc.alpha": 0.0, "lider.targets": "constant", "train.lr_drops": "0.5"},
    **{"data.name": "folder", "data.path": "/images"},
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_fingerprint(name):
    key = "learner.name" if name in LEARNERS else "defense.name"
    values = resolve("quick", EVERYTHING if name == "everything" else {key: name})
    assert fingerprint(values, {DATA: "ab"}) == RELEASED[name]
