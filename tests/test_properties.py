"""Seeded random inputs for the parser, the reservoir and the metrics."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import yaml
from pytest import approx

from arcl_tune import metrics
from arcl_tune.api.init import SHIPPED_STUDY_FILES
from arcl_tune.config.study_file import Options, load_any
from arcl_tune.core.buffer import Buffer
from arcl_tune.core.buffer_policy import reservoir_slots
from arcl_tune.errors import InputError


def random_study(draw):
    fixed = {
        "defense.name": draw.choice(["at", "trades", "fat"]),
        "learner.name": draw.choice(["er", "derpp", "er_ace"]),
        "lider.enabled": draw.random() < 0.5,
        "threat.eps": draw.randint(1, 60) / 255,
        "train.lr": float(f"{10 ** draw.uniform(-6, 0):.3g}"),
        "train.epochs": draw.randint(1, 200),
    }
    space = {"buffer.size": draw.sample(range(1, 999), 3), "train.momentum": [0.0, 0.5]}
    return {"name": "s", "fixed": fixed, "space": space, "seeds": draw.sample(range(99), 2)}


def respelt(value, draw):
    if isinstance(value, list):
        return [respelt(item, draw) for item in value]
    if isinstance(value, dict):
        result = {}
        for key, item in draw.sample(list(value.items()), len(value)):
            section, dot, name = key.partition(".")
            if dot and draw.random() < 0.5:
                result.setdefault(section, {})[name] = respelt(item, draw)
            else:
                result[key] = item if key == "name" else respelt(item, draw)
        return result
    exact = [f"{value:.17e}"] if isinstance(value, float) else []
    return draw.choice([value, str(value), str(value).upper(), str(value).title(), *exact])


def test_however_a_study_is_written_it_is_the_same_study():
    for draw in map(random.Random, range(60)):
        study = random_study(draw)
        content = respelt(study, draw)
        flow = draw.choice([True, False, None])
        text = draw.choice([json.dumps(content), yaml.safe_dump(content, default_flow_style=flow)])
        text = text.replace("\n", draw.choice(["\n", "\r\n", "  # note\n\n"]))
        Path("s.yaml").write_bytes(text.encode(draw.choice(["utf-8", "utf-8-sig", "utf-16"])))
        spec = load_any("s.yaml", Options())
        assert (spec.fixed, spec.seeds) == (study["fixed"], study["seeds"]), text
        assert spec == load_any(study, Options()), text


def test_a_mangled_file_is_read_or_refused_and_never_crashes():
    files = [SHIPPED_STUDY_FILES / f"{n}.yaml" for n in ("all_knobs", "fast_search", "mi_alpha")]
    noise = [*"[]{}:,-&*!|>'\"%#\t\n .0e/", "~", "1e999", ".nan", "<<: ", "é", "-1", "{}", "[]"]
    refused = 0
    for draw in map(random.Random, range(600)):
        lines = draw.choice(files).read_text().splitlines(keepends=True)
        text = "".join(line for line in lines if not line.startswith("#"))
        at = draw.randrange(len(text))
        Path("s.yaml").write_text(text[:at] + draw.choice(noise) + text[at + draw.randrange(6) :])
        try:
            load_any("s.yaml", Options())
        except InputError as error:
            assert str(error).startswith("s.yaml"), error
            refused += 1
    assert 300 < refused < 600


@pytest.mark.parametrize("capacity", [0, 1, 7, 40])
def test_a_reservoir_is_full_distinct_and_uniform_for_any_batching(capacity):
    offers, repeats, stayed = 30, 600, np.zeros(30)
    for generator in map(np.random.default_rng, range(repeats)):
        buffer = Buffer(capacity)
        for rows in np.split(np.arange(offers), np.sort(generator.integers(offers, size=4))):
            earlier = rows[0] if len(rows) else 0
            entering, slots = reservoir_slots(earlier, len(rows), capacity, generator)
            buffer.put(slots, rows[entering], -rows[entering])
        assert len(set(buffer.rows)) == len(buffer) == min(capacity, offers)
        assert (buffer.labels == -buffer.rows).all()
        stayed[buffer.rows] += 1
    share = min(1, capacity / offers)
    assert stayed / repeats == approx(share, abs=4 * np.sqrt(share * (1 - share) / repeats))


def test_the_metrics_follow_their_definitions_on_any_matrix():
    for generator in map(np.random.default_rng, range(200)):
        tasks = generator.integers(2, 12)
        square = np.where(np.tri(tasks), generator.uniform(0, 100, (tasks, tasks)), np.nan)
        matrix = [row[: number + 1].tolist() for number, row in enumerate(square)]
        drops = np.nanmax(square[:-1, :-1], axis=0) - square[-1, :-1]
        assert metrics.forgetting(matrix) == approx(drops.mean())
        assert metrics.learning(matrix) == approx(np.trace(square) / tasks)
        assert metrics.final_average_accuracy(matrix) == approx(square[-1].mean())
        never_forgets = [np.diag(square)[: number + 1] for number in range(tasks)]
        assert metrics.forgetting(never_forgets) == 0
