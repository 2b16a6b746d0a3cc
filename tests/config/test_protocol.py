"""Task sizes, class orders, and names as papers write them."""

import re
from typing import Literal

import pytest

from arcl_tune.config.key import Key
from arcl_tune.config.keys import KEYS
from arcl_tune.config.scalars import find_word
from arcl_tune.config.study_file import Options, load_sweep, load_train
from arcl_tune.errors import InputError


def resolved(fixed, **options):
    return load_train({"fixed": fixed}, Options(**options)).resolve({})


@pytest.mark.parametrize(
    ("key", "given", "held"),
    [
        ("data.tasks", [4, 3, 3], "4,3,3"),
        ("data.tasks", "4,3,3", "4,3,3"),
        ("data.tasks", "[4, 3.0, 03]", "4,3,3"),
        ("data.tasks", "2", 2),
        ("data.tasks", [5, 5], 2),
        ("data.class_order", 1993, "1993"),
        ("data.class_order", "01993", "1993"),
        ("data.class_order", 0, "0"),
        ("data.class_order", 2**32 - 1, "4294967295"),
        ("train.lr_drops", ["none"], "none"),
    ],
)
def test_a_value_is_held_in_one_form(key, given, held):
    assert resolved({key: given})[key] == held
    assert resolved({}, overrides={key: given})[key] == held


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"data.tasks": [4, 3, 2]}, "sum to 9, but the data has 10 classes"),
        ({"data.tasks": [2, 2]}, "sum to 4, but the data has 10 classes"),
        ({"data.tasks": [10]}, "write 10 without brackets, and for all classes in one task, 1"),
        ({"data.tasks": [10, 0]}, "each task's number of classes must be greater"),
        ({"data.tasks": 0}, "0 is out of range"),
        ({"data.tasks": [4.5, 5.5]}, "'4.5' is not a whole number"),
        ({"data.tasks": "five"}, "'five' is not a number"),
        ({"data.tasks": [5, 4, 1], "buffer.poison": 0.1}, "a task here has one class"),
        ({"data.class_order": -1}, "from 0 to 4294967295"),
        ({"data.class_order": 2**32}, "from 0 to 4294967295"),
        ({"data.class_order": 19.93}, "not a whole number"),
        ({"data.class_order": [1993]}, "neither a list of classes nor a whole number"),
    ],
)
def test_a_bad_value_is_refused(fixed, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolved(fixed)


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ([2, 5], [2, 5]),
        ([[4, 3, 3], 5, "6,4"], ["4,3,3", 5, "6,4"]),
        ({"low": 2, "high": 5, "step": 3}, [2, 5]),
    ],
)
def test_a_grid_lists_counts_and_sizes(given, values):
    cells = load_sweep({"grid": {"data.tasks": given}}, Options()).cells()
    assert [cell.params["data.tasks"] for cell in cells] == values


def test_sizes_that_a_grid_would_take_for_counts_get_a_hint():
    with pytest.raises(InputError, match=r"3 is listed twice; .* its own brackets"):
        load_sweep({"grid": {"data.tasks": [4, 3, 3]}}, Options())


def test_sizes_cannot_end_a_range():
    with pytest.raises(InputError, match="each end of a range is a single number"):
        load_sweep({"grid": {"data.tasks": {"low": 2, "high": "4,3,3"}}}, Options())


@pytest.mark.parametrize(
    ("key", "written", "held"),
    [
        ("learner.name", "der++", "derpp"),
        ("learner.name", "DER", "der"),
        ("learner.name", "X-DER", "xder"),
        ("learner.name", "X-DER RPC", "xder_rpc"),
        ("learner.name", "ER\N{EN DASH}ACE", "er_ace"),
        ("learner.name", "iCaRL", "icarl"),
        ("defense.name", "N-FGSM", "n_fgsm"),
        ("backbone.name", "ResNet-18", "resnet18"),
        ("backbone.name", "WRN-28-10", "wrn_28_10"),
        ("backbone.name", "PreActResNet-18", "preact_resnet18"),
        ("threat.norm", "L2", "l2"),
        ("threat.norm", "Linf", "linf"),
        ("threat.norm", "\N{SCRIPT SMALL L}∞", "linf"),
        ("backbone.name", "EfficientNet-B2", "efficientnet_b2"),
        ("data.name", "CIFAR-10", "cifar10"),
        ("data.name", "CIFAR-100", "cifar100"),
        ("data.name", "miniImageNet", "mini_imagenet"),
        ("train.optimizer", "AdamW", "adamw"),
    ],
)
def test_a_name_is_read_as_papers_write_it(key, written, held):
    assert KEYS[key].parse(written) == held


@pytest.mark.parametrize("written", ["DER+", "FLAIR+", "ER++", "X-DER++", "-er"])
def test_another_methods_name_is_not_taken_for_a_known_one(written):
    with pytest.raises(ValueError, match="unknown value"):
        KEYS["learner.name"].parse(written)


def test_a_setting_with_a_reader_of_its_own_names_the_nearest_word():
    with pytest.raises(ValueError, match=r"unknown value 'resnet81'; did you mean resnet18\?"):
        KEYS["backbone.name"].parse("resnet81")


def test_a_spelling_never_joins_two_values():
    assert find_word("WRN-2-810", ["wrn_28_10"]) is None
    assert find_word("-1", ["1", "2"]) is None
    own = Key.of(Literal["ab", "a_b", "AB"])
    assert [own.parse(word) for word in ("ab", "a_b", "AB")] == ["ab", "a_b", "AB"]
    with pytest.raises(ValueError, match="unknown value"):
        own.parse("a-b")
    for key in KEYS.values():
        words = key.text.words if key.text else ()
        assert [find_word(word.upper(), words) for word in words] == list(words)


def test_an_order_of_classes_is_not_taken_for_seeds():
    def orders(given):
        cells = load_sweep({"grid": {"data.class_order": given}}, Options()).cells()
        return [cell.params["data.class_order"] for cell in cells]

    assert orders([0, 1, 2]) == ["0", "1", "2"]
    assert orders([1993, 1996]) == ["1993", "1996"]
    assert orders([[2, 0, 1]]) == ["2,0,1"]
    with pytest.raises(InputError, match=re.escape("write [[...]]")):
        orders([2, 0, 1])


def test_the_hubs_name_for_a_timm_model_gets_a_hint():
    with pytest.raises(InputError, match=r"write timm:resnet18\.a1_in1k"):
        resolved({"backbone.name": "timm/resnet18.a1_in1k"})
