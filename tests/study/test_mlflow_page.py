"""What the page that `ui` opens shows: the sorted table, the description and `train`'s runs."""

from pathlib import Path

import pytest

import arcl_tune
from arcl_tune.tracking.notes import as_text
from benchmarks.simulation import finished_run
from tests.study.helpers import OBJECTIVE, UNDEFENDED, edit_json
from tests.study.tracking import client_of, mirror, plant_study, table

NOTE = "mlflow.note.content"


def test_the_table_is_sorted_by_the_means_of_the_trials_that_may_win(tmp_path):
    folder = plant_study(tmp_path, [[70, 10], [50, 46], [30, 32], [75, None]])

    def order(dropped=(), **spec):
        edit_json(folder.study_file, lambda study: study["spec"].update(spec))
        edit_json(folder.study_file, lambda s: s.update(dropped=dict.fromkeys(dropped, "gone")))
        return table(client_of(tmp_path), mirror(folder.path))

    def numbers(runs):
        return [int(run.data.tags["trial"]) for run in runs]

    columns, runs = order()
    assert numbers(runs) == [1, 0, 2, 3] and columns[0] == "aflc.alpha"
    assert len({name[:13] for name in columns}) == len(columns)  # what 100 pixels show
    shown = {name: runs[0].data.metrics[name] for name in columns[1:]}
    wanted = {"balanced_faa": 48, "clean_faa": 60, "robust_faa": 38.4}
    wanted |= {"clean_forgetting": 6, "robust_forgetting": 3.84}
    assert shown == pytest.approx({f"val/{n}": v for n, v in wanted.items()} | {"objective": 48})
    assert runs[0].data.metrics[OBJECTIVE] == pytest.approx(48)

    assert numbers(order(dropped=[1])[1])[:2] == [0, 2]
    _, runs = order(constraints={"val/class_il/clean_faa": {"max": 55}})
    assert numbers(runs)[:2] == [0, 2]
    assert [run.data.tags["trial"] for run in runs if run.data.tags.get("feasible") == "false"] == [
        "1"
    ]
    forgetting = ["val/class_il/robust_forgetting"]
    assert numbers(order(constraints={}, objectives=forgetting)[1]) == [2, 0, 1, 3]


def test_the_description_follows_the_answer_and_keeps_what_the_user_wrote(tmp_path):
    folder = plant_study(tmp_path, [[40], [50]])
    client, experiment = client_of(tmp_path), mirror(folder.path, with_answer=True)

    def described(**options):
        mirror(folder.path, **options)
        return client.get_experiment(experiment).tags[NOTE]

    first = described(is_live=True)
    assert first.startswith("Trial 1 has the best") and "50.0" in first and "One seed" in first
    client.set_experiment_tag(experiment, NOTE, f"Mine.\r\n\r\n{first}\nAlso mine.")
    run = client.search_runs([experiment], "tags.kind = 'run' and tags.trial = '0'")[0].info.run_id
    client.set_tag(run, NOTE, "A good seed.")
    client.log_metric(run, "own_score", 3)

    trial = folder.read_trial(0)
    better = finished_run(trial, 0, 60)
    better.started_at = folder.snapshot().trials[0].runs[0].started_at
    folder.write_run(trial, better)
    assert "50.0" not in described(is_live=True)
    text = described(with_answer=True)
    assert text.split("Trial 0 has the best")[0].split() == ["Mine.", "Also", "mine."]
    assert "60.0" in text and "not here yet" not in text and text.count("One seed") == 1
    assert described(with_answer=True) == text
    data = client.get_run(run).data
    assert (data.tags[NOTE], data.metrics["own_score"]) == ("A good seed.", 3)


def test_users_text_is_no_markup():
    text = "# <img src=x> [a](b) *c* _d_ `e` lider.w_zero &lt;\n    1. f"
    wanted = r"\# &lt;img src=x&gt; \[a\](b) \*c\* \_d\_ \`e\` lider.w_zero &amp;lt;" + "\n1\\. f"
    assert as_text(text) == wanted and as_text(":smile: @me") == "&#58;smile: &#64;me"


def test_runs_of_train_share_an_experiment_beside_a_study_of_that_name(tmp_path):
    rows = {}
    for seed, own in enumerate([{}, {"train.lr": 0.05}]):
        done = arcl_tune.train(overrides=UNDEFENDED | own, seed=seed, root=tmp_path, progress=False)
        rows[done.path.name] = done.rows[0]
    study = mirror(plant_study(tmp_path, [[40]], name="train").path)
    (shared,) = {mirror(tmp_path / name) for name in rows}
    client = client_of(tmp_path)
    columns, runs = table(client, shared)
    assert shared != study and len(client.search_experiments()) == 3  # with MLflow's Default
    assert [run.info.run_name for run in runs] == list(rows)[::-1]
    assert {"val/robust_faa", "seed", "train.lr"} <= set(columns)
    for run in runs:
        row, tags = rows[run.info.run_name], run.data.tags
        assert run.data.metrics["val/robust_faa"] == pytest.approx(
            row["metrics"]["val/class_il/robust_faa"]
        )
        assert Path(tmp_path, run.info.run_name, tags["model"]).is_file()
    assert eval(tags["load_model"]).image_shape == (1, 8, 8)
    log = Path(client.download_artifacts(run.info.run_id, "run.log", "."))
    assert (
        log.read_text()
        == Path(tmp_path, run.info.run_name, tags["model"]).with_name("run.log").read_text()
    )

    # Release 0.1.0 gave each such run an experiment, where it stays.
    name, record = done.path.name, done.snapshot.study
    location = (tmp_path / ".mlflow-artifacts" / record.id).as_uri()
    own = client.create_experiment(name, location, {"arcl.study": record.id})
    assert mirror(done.path) == own
