"""One number for each class is an order of the classes, and not a list of seeds."""

import re

import pytest

from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.errors import InputError
from arcl_tune.study.setup.inputs import load_inputs


def test_the_numbers_of_all_classes_are_refused_as_choices():
    def inputs(numbers):
        return load_inputs(load_sweep({"grid": {"data.class_order": list(numbers)}}, Options()))

    assert inputs(range(1993, 2003)).benchmarks
    for numbers in (range(10), range(1, 11)):
        with pytest.raises(InputError, match=re.escape("write [[...]]")):
            inputs(numbers)
