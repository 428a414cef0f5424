-- The erasures whose text may remain in Kafka's topics or in PostgreSQL's files: one row for each of those targets.
create table pending_purges (
    target text not null,
    workspace text not null,
    erased_at timestamptz not null default clock_timestamp(),
    -- A purge sets this as it starts, which keeps other replicas off it and delays the retry of a failed one.
    retry_at timestamptz not null default '-infinity',
    primary key (target, workspace)
);
