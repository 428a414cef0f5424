"""The HTTP route of each command, under `/api/v1/workspaces/{workspace}/`."""

from rematch_contracts import commands

ROUTES: dict[type[commands.Command], tuple[str, str]] = {
    commands.RegisterPipelineVersion: ("POST", "pipeline-versions"),
    commands.UploadTestCases: ("POST", "test-case-chunks"),
    commands.SaveDataset: ("POST", "datasets"),
    commands.ImportTestCases: ("POST", "imports"),
    commands.AddSessions: ("POST", "dataset-additions"),
    commands.EditTestCase: ("POST", "dataset-edits"),
    commands.RemoveTestCases: ("POST", "dataset-removals"),
    commands.EraseConversation: ("POST", "erasures"),
    commands.ImportConversations: ("POST", "bundled-conversations"),
    commands.StartRun: ("POST", "runs"),
    commands.RegisterEvaluator: ("POST", "evaluators"),
    commands.SaveMetricGroup: ("POST", "metric-groups"),
    commands.StartExperiment: ("POST", "experiments"),
    commands.StartReplaySuite: ("POST", "replay-suites"),
    commands.StartReplay: ("POST", "replays"),
    commands.TryEvaluator: ("POST", "trials"),
    commands.RenameExperiment: ("PATCH", "experiments/{experiment}"),
    commands.DeleteExperiment: ("DELETE", "experiments/{experiment}"),
    commands.CancelExperiment: ("POST", "experiments/{experiment}/cancel"),
    commands.ContinueExperiment: ("POST", "experiments/{experiment}/continue"),
    commands.RetryFailedReplays: ("POST", "experiments/{experiment}/retry-failed-replays"),
    commands.RerunFailedEvaluations: ("POST", "experiments/{experiment}/rerun-failed-evaluations"),
    commands.Rescore: ("POST", "experiments/{experiment}/rescore"),
    commands.ChangeSide: ("POST", "experiments/{experiment}/change-side"),
    commands.RequestSummary: ("POST", "experiments/{experiment}/summary"),
}
