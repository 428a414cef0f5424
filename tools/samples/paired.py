"""Check Rematch against published paired results: `python -m tools.samples.paired SAMPLES_DIRECTORY`.

Each file's recorded answers are served as a pipeline, its published per-case scores are returned by a code
Evaluator, and `rematch compare` must reproduce the published totals.
"""

import csv
import json
import math
import sys
import tempfile
from pathlib import Path

from tests.support.models import ModelServer
from tests.support.project import ProjectDirectory, get_metric
from tests.support.system import Shell

EVALUATOR_SOURCE = """
def published(conversation, case):
    answer, _, side = conversation.answer.rpartition(" | ")
    assert answer == case.metadata[side]["answer"]
    return case.metadata[side]["scores"]
"""


def load_haystack(samples_directory):
    def read_report(name):
        with (samples_directory / f"paired/haystack-squad-minilm-{name}.csv").open(
            encoding="utf-8", newline=""
        ) as report_file:
            return {
                row["questions"]: (
                    row["predicted_answers"],
                    {column: float(row[column]) for column in ("sas", "doc_mrr")},
                )
                for row in csv.DictReader(report_file)
            }

    def iter_figures(results):
        sas, mrr = get_metric(results, "published · sas"), get_metric(results, "published · doc_mrr")
        yield "paired test cases", sas["paired"], 100
        yield "Candidate sas", sas["candidate"]["mean"], 0.70543679
        yield "Baseline sas", sas["baseline"]["mean"], 0.58051977
        yield "standard error", sas["change"]["standard_error"], 0.032786
        yield "p-value", sas["change"]["p_value"], 0.0002413
        yield "change in doc_mrr", mrr["change"]["absolute"], 0.05

    return read_report("top3"), read_report("top1"), iter_figures


def load_alpaca_eval(samples_directory):
    rows = json.loads((samples_directory / "paired/alpacaeval-falcon-7b-instruct-vs-davinci-003.json").read_bytes())
    scores_by_preference = {2: 1, 1: 0, 0: 0.5}
    candidate = {row["instruction"]: (row["output_2"], scores_by_preference[row["preference"]]) for row in rows}
    baseline = {row["instruction"]: (row["output_1"], 1 - scores_by_preference[row["preference"]]) for row in rows}

    def iter_figures(results):
        metric = get_metric(results, "published")
        yield "win rate", 100 * metric["candidate"]["mean"], 45.71428571
        # The sides' scores add up to 1, so their difference varies twice as much as the win rate.
        yield "standard error", 50 * metric["change"]["standard_error"], 1.75247171
        yield "wins", metric["change"]["up"], 366

    return candidate, baseline, iter_figures


def load_vicuna(samples_directory):
    def read_rows(name):
        lines = (samples_directory / f"paired/vicuna80-{name}.jsonl").read_bytes().splitlines()
        return {row["question_id"]: row for row in map(json.loads, lines)}

    questions, reviews = read_rows("questions"), read_rows("gpt4-scores-gpt35-vs-vicuna-13b")

    def load_side(name, score_index):
        return {
            questions[question_id]["text"]: (row["text"], reviews[question_id]["score"][score_index])
            for question_id, row in read_rows(name).items()
        }

    def iter_figures(results):
        metric = get_metric(results, "published")
        yield "Vicuna's total", metric["candidate"]["mean"] * metric["paired"], 638
        yield "the Baseline's total", metric["baseline"]["mean"] * metric["paired"], 693
        yield "better or equal", metric["change"]["up"] + metric["change"]["equal"], 36

    return load_side("answers-vicuna-13b", 1), load_side("answers-gpt35", 0), iter_figures


def load_tau2(samples_directory):
    def load_side(name):
        runs = json.loads((samples_directory / f"agents/tau2-airline-{name}.json").read_bytes())["simulations"]
        return {f"Task {run['task_id']}": (run["termination_reason"], run["reward_info"]["reward"]) for run in runs}

    def iter_figures(results):
        metric = get_metric(results, "published")
        yield "Candidate", metric["candidate"]["mean"], 0.72
        yield "Baseline", metric["baseline"]["mean"], 0.56
        yield "exact p-value", metric["change"]["p_value"], 0.1153
        yield "significant", metric["change"]["clear"], False

    return load_side("claude-sonnet-4-5"), load_side("nemotron-orchestrator-8b"), iter_figures


def check_sample(rematch, models, project, name, candidate, baseline, iter_figures):
    """Each side maps a question to (answer, scores). `iter_figures` yields (label, actual, expected)."""
    sides = {"candidate": candidate, "baseline": baseline}
    project.write_cases(
        {
            "messages": [{"role": "user", "content": question}],
            "metadata": {
                role: dict(zip(("answer", "scores"), side[question], strict=True)) for role, side in sides.items()
            },
        }
        for question in candidate
    )
    mocks = {role: models.add(lambda call, role=role: f"{sides[role][call.question][0]} | {role}") for role in sides}
    versions = [model.build_side(role) | {"pipeline": name} for role, model in mocks.items()]
    experiment_file = project.write_experiment(
        *versions, name=name, metrics=project.write_metrics(EVALUATOR_SOURCE, "published")
    )
    print(rematch("compare", experiment_file).stdout)
    first_run_call_count = sum(len(model.calls) for model in mocks.values())
    figures = list(iter_figures(rematch.json("compare", experiment_file)))
    total_call_count = sum(len(model.calls) for model in mocks.values())
    figures.append(("pipeline calls in a second run", total_call_count - first_run_call_count, 0))
    outcomes = [math.isclose(actual, expected, rel_tol=3e-4) for _, actual, expected in figures]
    for (label, actual, expected), is_close in zip(figures, outcomes, strict=True):
        print(f"{'ok' if is_close else 'FAILED':<7}{name}, {label}: {actual:.8g} (expected {expected})")
    return all(outcomes)


def main():
    samples_directory, models = Path(sys.argv[1]), ModelServer()
    with tempfile.TemporaryDirectory() as temporary_directory:
        rematch, project = Shell(Path(temporary_directory, "home")), ProjectDirectory(Path(temporary_directory))
        try:
            loaders = {
                "haystack": load_haystack,
                "alpaca_eval": load_alpaca_eval,
                "vicuna": load_vicuna,
                "tau2": load_tau2,
            }
            outcomes = [
                check_sample(rematch, models, project, name, *load(samples_directory)) for name, load in loaders.items()
            ]
        finally:
            rematch("down")
            models.close()
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
