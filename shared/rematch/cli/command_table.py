"""Declares every command: its name, handler, summary and parameters, by section of `rematch --help`."""

from collections.abc import Sequence

import click

from rematch.cli.lazy_command import LazyCommand
from rematch.cli.parameters import (
    CLIENT_OPTIONS,
    DATASET,
    EXPERIMENT_FILE,
    EXPERIMENT_ID,
    JSON,
    MAX_COST,
    PAGE_OPTIONS,
    PATH,
    PLAN_OPTIONS,
    REPLACE,
    REPORT_FILE_HELP,
    ROLE,
    SAMPLE_OPTIONS,
    SESSION_FILTERS,
    TAG_FILTER,
    VERSION_FILTERS,
    WORKSPACE,
    YES,
    make_argument,
    make_file_option,
    make_flag,
    make_model_options,
    make_option,
    make_version_options,
    unwrap_optional_value,
)
from rematch_stack.embedded.stack_directory import SERVICES

_SETUP_COMMANDS = [
    LazyCommand("demo", "compare_commands:run_demo", "compare two bundled, scripted pipelines", *CLIENT_OPTIONS),
    LazyCommand(
        "init",
        "project_commands:write_starter",
        "write a starter project that runs as it is",
        make_argument(
            "directory", "[DIRECTORY]", "where to write it (default: the working directory)", type=PATH, default="."
        ),
    ),
    LazyCommand("schema", "project_commands:print_schema", "print the JSON Schema of the experiment file"),
]

_RUN_COMMANDS = [
    LazyCommand(
        "compare",
        "compare_commands:run_experiment",
        "run the Experiment in a file and print its results",
        EXPERIMENT_FILE,
        *PLAN_OPTIONS,
        make_option("--report report_files", "FILE", REPORT_FILE_HELP, type=PATH, multiple=True),
        make_option("--base", "REF", "run a python Baseline from this git ref"),
        make_option("--head", "REF", "run a python Candidate from this git ref"),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "replay",
        "replay_commands:replay_dataset",
        "replay the file's Dataset on one side, unscored",
        EXPERIMENT_FILE,
        *PLAN_OPTIONS,
        make_option("--side role", None, "the side to replay", type=ROLE, default="candidate"),
        make_option("--case case_id", "ID", "only this test case, and show it"),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "try",
        "replay_commands:try_evaluator",
        "try one of the file's metrics on a few conversations",
        EXPERIMENT_FILE,
        make_argument("metric_name", "METRIC", "its name in the file"),
        make_option("--on role", None, "the side whose conversations are scored", type=ROLE, default="baseline"),
        make_option("--cases case_count", "N", "the number of test cases", type=int, default=3),
        *CLIENT_OPTIONS,
    ),
]

_QUERY_COMMANDS = [
    LazyCommand(
        "experiments",
        "query_commands:list_experiments",
        "list Experiments, newest first",
        *PAGE_OPTIONS,
        make_option(
            "--kind",
            None,
            "the kind to list (default: experiment)",
            type=click.Choice(("experiment", "suite", "replay", "trial", "run")),
        ),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "list",
        "query_commands:list_entries",
        "list the workspace's entries, newest version first",
        make_argument(
            "collection",
            None,
            "what to list",
            type=click.Choice(("datasets", "pipeline-versions", "evaluators", "metric-groups")),
        ),
        make_argument("name", "[NAME]", "only its versions", required=False),
        *PAGE_OPTIONS,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "results", "query_commands:show_results", "print an Experiment's results so far", EXPERIMENT_ID, *CLIENT_OPTIONS
    ),
    LazyCommand(
        "report",
        "query_commands:write_reports",
        "write an Experiment's report",
        EXPERIMENT_ID,
        make_argument("report_files", "FILE...", REPORT_FILE_HELP, type=PATH, nargs=-1, required=True),
        WORKSPACE,
    ),
    LazyCommand(
        "cases",
        "query_commands:show_cases",
        "list an Experiment's test cases, or open one",
        EXPERIMENT_ID,
        make_argument("case_id", "[TEST_CASE]", "show its conversations and rationales", required=False),
        *PAGE_OPTIONS,
        make_option("--metric", "METRIC", "sort by this Metric's change, largest drop first"),
        make_flag("--rises is_descending", "largest rise first"),
        TAG_FILTER,
        make_option("--from-label", "LABEL", "only those with this label on the Baseline"),
        make_option("--to-label", "LABEL", "only those with this label on the Candidate"),
        make_flag("--errors", "only those with a failed replay or evaluation"),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "grid",
        "query_commands:show_grid",
        "show one side's Metrics, replays and script logs",
        EXPERIMENT_ID,
        make_argument("role", None, "the side to show (default: candidate)", type=ROLE, default="candidate"),
        *PAGE_OPTIONS,
        make_option("--pipeline", "NAME", "for recorded conversations: only those from this pipeline"),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "replays",
        "query_commands:show_replays",
        "list replayed conversations, or open one",
        make_argument("replay_id", "[ID]", "open this replay, with its script logs", required=False),
        *PAGE_OPTIONS,
        *VERSION_FILTERS,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "open",
        "stack_commands:open_web_pages",
        "open the web pages, signed in",
        make_argument("experiment_id", "[ID]", "go to this Experiment", required=False),
        *CLIENT_OPTIONS,
    ),
]

_EXPERIMENT_COMMANDS = [
    LazyCommand(
        "cancel",
        "experiment_commands:cancel_experiment",
        "stop new calls, and keep the completed results",
        EXPERIMENT_ID,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "continue",
        "experiment_commands:continue_experiment",
        "resume after an early stop, a spent budget or a cancellation",
        EXPERIMENT_ID,
        MAX_COST,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "retry",
        "experiment_commands:retry_replays",
        "retry the failed replays, and score them",
        EXPERIMENT_ID,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "rerun",
        "experiment_commands:rerun_evaluations",
        "rerun the failed evaluations",
        EXPERIMENT_ID,
        YES,
        make_file_option("metrics"),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "rescore",
        "experiment_commands:rescore_experiment",
        "score both sides again, replaying nothing",
        EXPERIMENT_ID,
        YES,
        make_file_option("metrics"),
        make_option("--evaluator evaluator_names", "NAME", "only this Evaluator; may be repeated", multiple=True),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "change",
        "experiment_commands:change_side",
        "replace the version on one side",
        EXPERIMENT_ID,
        make_argument("role", None, "the side to change", type=ROLE),
        YES,
        make_file_option("side"),
        make_flag("--recorded is_recorded", "the recorded conversations"),
        *make_version_options("the new pipeline", "the new version; without it, that pipeline's default"),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "rename",
        "experiment_commands:rename_experiment",
        "rename an Experiment",
        EXPERIMENT_ID,
        make_argument("name", "NAME", "the new name"),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "delete",
        "experiment_commands:delete_experiment",
        "delete an Experiment; its conversations stay",
        EXPERIMENT_ID,
        YES,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "summary",
        "model_commands:summarize_results",
        "have a model summarize the results",
        EXPERIMENT_ID,
        *make_model_options(is_required=False),
        make_flag("--show is_show_only", "only show the last summary"),
        *CLIENT_OPTIONS,
    ),
]

_DATA_COMMANDS = [
    LazyCommand(
        "import",
        "data_commands:import_file",
        "import logs, traces or a table",
        make_argument("file", "FILE", "its format is detected from its content", type=PATH),
        *SAMPLE_OPTIONS,
        make_option("--dataset", "NAME", "add them to this Dataset, besides storing them as sessions"),
        make_flag("--dry-run is_dry_run", "only show what was parsed"),
        make_option("--path", "PATH", "the path of a record's messages, as traj or simulations[].messages"),
        make_option("--question-column", "HEADING", "the column or field of user messages"),
        make_option("--answer-column", "HEADING", "the column or field of expected answers"),
        make_option("--reply-column", "HEADING", "the column or field of recorded replies"),
        make_option("--encoding", "NAME", "the encoding of a text file that is not UTF-8, such as cp1252 or utf-16"),
        make_option(
            "--redact", "PATTERN", "replace what this regular expression matches; may be repeated", multiple=True
        ),
        make_option("--tag tags", "TAG", "add this tag to each; may be repeated", multiple=True),
        *make_version_options("the pipeline that made the recordings", "its version"),
        REPLACE,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "add",
        "data_commands:add_sessions",
        "add sessions to a Dataset",
        DATASET,
        *SESSION_FILTERS,
        *SAMPLE_OPTIONS,
        REPLACE,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "edit",
        "data_commands:edit_test_case",
        "change a test case of a Dataset",
        DATASET,
        make_argument("case_id", "TEST_CASE", "its id"),
        make_argument("changes_json", "JSON", 'new values, as {"expected": "yes", "tags": ["refunds"]}'),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "remove",
        "data_commands:remove_test_cases",
        "remove test cases from a Dataset",
        DATASET,
        make_argument("case_ids", "TEST_CASE...", "their ids", nargs=-1, required=True),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "erase",
        "data_commands:erase_conversation",
        "erase a conversation permanently",
        make_argument("conversation_key", "KEY", "a session's or test case's key, or a replay's id"),
        YES,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "export",
        "data_commands:export_collection",
        "write a Dataset, conversations or results as .jsonl, .csv or .xlsx",
        make_argument(
            "collection", None, "what to write", type=click.Choice(("dataset", "sessions", "replays", "results"))
        ),
        make_argument(
            "name",
            "[NAME_OR_ID]",
            "for dataset its name, for results an Experiment's id",
            nargs=-1,
            callback=unwrap_optional_value,
        ),
        make_argument("file", "FILE", "its extension selects the format", type=PATH),
        make_option("--tag", "TAG", "only sessions with this tag"),
        *VERSION_FILTERS,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "bundle",
        "data_commands:export_bundle",
        "write an Experiment's conversations and scores for another stack",
        EXPERIMENT_ID,
        make_argument("file", "FILE", "the bundle", type=PATH),
        make_option("--side role", None, "only this side", type=ROLE),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "unbundle",
        "data_commands:import_bundle",
        "import a bundle, so that its work is reused",
        make_argument("file", "FILE", "the bundle", type=PATH),
        *CLIENT_OPTIONS,
    ),
]

_SESSION_COMMANDS = [
    LazyCommand(
        "sessions",
        "session_commands:show_sessions",
        "list sessions, or open one",
        make_argument("session_key", "[KEY]", "open this session", required=False),
        *SESSION_FILTERS,
        *PAGE_OPTIONS,
        make_option("--search", "TEXT", "only those with this text in a message"),
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "score",
        "session_commands:score_sessions",
        "run the file's metrics over sessions, and show scorecards",
        EXPERIMENT_FILE,
        *PLAN_OPTIONS,
        *SESSION_FILTERS,
        *SAMPLE_OPTIONS,
        *CLIENT_OPTIONS,
    ),
    LazyCommand(
        "scorecards", "session_commands:show_scorecards", "show a run's scorecards", EXPERIMENT_ID, *CLIENT_OPTIONS
    ),
    LazyCommand(
        "runs",
        "session_commands:compare_runs",
        "show the runs with one name side by side",
        make_argument("name", "NAME", "the name in the file that was scored"),
        *CLIENT_OPTIONS,
    ),
]

_KEY_COMMANDS = [
    LazyCommand(
        "create",
        "key_commands:create_key",
        "create a key, and its workspace if that is missing; the key is shown once",
        make_argument("name", "NAME", "who or what it is for"),
        make_option("--level", None, "its access level", type=click.Choice(("read", "write", "admin")), required=True),
        *CLIENT_OPTIONS,
    ),
    LazyCommand("list", "key_commands:list_keys", "list the keys, without their values", *CLIENT_OPTIONS),
    LazyCommand(
        "revoke",
        "key_commands:revoke_key",
        "revoke a key and its sign-ins",
        make_argument("key_id", "ID", "the key's id"),
        *CLIENT_OPTIONS,
    ),
]

_STACK_COMMANDS = [
    LazyCommand("up", "stack_commands:start_stack", "start the embedded stack in the background"),
    LazyCommand("down", "stack_commands:stop_stack", "stop the embedded stack; its data stays"),
    LazyCommand(
        "status",
        "stack_commands:show_status",
        "show the embedded stack's address and processes",
        make_flag("--json as_json", "print only JSON, credentials included"),
    ),
    LazyCommand(
        "service",
        "stack_commands:run_service",
        "run one service in the foreground",
        make_argument("name", None, "the service", type=click.Choice(list(SERVICES))),
    ),
    LazyCommand(
        "serve",
        "stack_commands:serve_function",
        "serve a Python function as a pipeline, for a remote server",
        make_argument("reference", "MODULE:FUNCTION", "as agent:answer"),
        make_option("--host", "HOST", "the address to listen on", default="127.0.0.1"),
        make_option("--port", "PORT", "the port to listen on", type=int, default=8401),
    ),
    LazyCommand(
        "guide",
        "model_commands:install_guide",
        "set up the guide for auto-approve",
        make_argument(
            "action", "install", "register the model as the guide", type=click.Choice(["install"]), expose_value=False
        ),
        *make_model_options(is_required=True),
        click.Option(
            ["--workspace"],
            metavar="WORKSPACE",
            envvar="SESSION_REPLAY_GUIDE_WORKSPACE_ID",
            default="guide",
            help="its workspace (default: SESSION_REPLAY_GUIDE_WORKSPACE_ID, or 'guide')",
        ),
        click.Option(
            ["--pipeline"],
            metavar="PIPELINE",
            envvar="SESSION_REPLAY_GUIDE_PIPELINE_NAME",
            default="Session-Replay-Guide",
            help="its pipeline (default: SESSION_REPLAY_GUIDE_PIPELINE_NAME, or 'Session-Replay-Guide')",
        ),
    ),
    click.Group("keys", commands=_KEY_COMMANDS, help="create, list and revoke a workspace's API keys"),
]

_OPERATOR_COMMANDS = [
    LazyCommand(
        "doctor", "operator_commands:run_health_checks", "check the database, the broker and each service", JSON
    ),
    LazyCommand("dead-letters", "operator_commands:list_dead_letters", "list the dead-lettered messages", JSON),
    LazyCommand(
        "redrive",
        "operator_commands:redrive_dead_letter",
        "resend a dead letter",
        make_argument("dead_letter_id", "ID", "as dead-letters lists it"),
        make_option("--file corrected_file", "FILE", "send this corrected message instead", type=click.File("rb")),
    ),
    LazyCommand("events", "operator_commands:print_events", "print an Experiment's events", EXPERIMENT_ID),
    LazyCommand(
        "rebuild", "operator_commands:rebuild_projection", "rebuild the projection from the log, while it keeps serving"
    ),
    LazyCommand("rotate-key", "operator_commands:rotate_key", "encrypt the stored secrets under a new key"),
    LazyCommand(
        "backup",
        "operator_commands:create_backup",
        "write all stored data to a file",
        make_argument("file", "FILE", "the backup", type=PATH),
    ),
    LazyCommand(
        "restore",
        "operator_commands:restore_backup",
        "replace all stored data with a backup",
        make_argument("file", "FILE", "the backup", type=PATH),
        YES,
    ),
]

COMMANDS_BY_SECTION: dict[str, Sequence[click.Command]] = {
    "Get started": _SETUP_COMMANDS,
    "Run": _RUN_COMMANDS,
    "Read results": _QUERY_COMMANDS,
    "Act on an Experiment": _EXPERIMENT_COMMANDS,
    "Import, edit and export": _DATA_COMMANDS,
    "Sessions": _SESSION_COMMANDS,
    "Stack and access": _STACK_COMMANDS,
    "Maintenance": _OPERATOR_COMMANDS,
}
