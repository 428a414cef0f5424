"""Renders the experiment file reference from its models."""

from functools import cache

from rematch.config.experiment_file import ExperimentFile
from tools.reference.markdown import render_document
from tools.reference.model_reference import ModelReference


@cache
def build_model_reference() -> ModelReference:
    return ModelReference("experiment-file.md", [ExperimentFile])


def render_page() -> str:
    return render_document(
        "Experiment file reference",
        "[Experiments](../experiments.md) explains the file. A default that is not given is none, false or empty."
        " An unknown field is refused. [The schema](../experiment.schema.json) adds lengths, patterns and"
        " [ready-made Evaluators'](../ready-made.md) options.",
        *(
            build_model_reference().render_section(model, "##")
            for model in (ExperimentFile, *build_model_reference().nested_models)
        ),
    )
