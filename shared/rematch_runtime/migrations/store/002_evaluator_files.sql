create table evaluator_files (
    workspace text not null,
    scoring_version text not null,
    evaluator_version text not null,
    key text not null,
    digest text not null,
    created_at timestamptz not null default now(),
    primary key (workspace, scoring_version, key)
);
create index evaluator_files_by_evaluator on evaluator_files (workspace, evaluator_version, key, created_at);
