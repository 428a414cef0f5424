-- One row for each event with a label or a custom Metric key. Arrays hold CRC-32 checksums: a match is a candidate.
create table score_index (
    workspace text collate "C" not null,
    number bigint not null,
    test_cases integer[] not null,
    metric_keys integer[] not null,
    primary key (workspace, number)
);

-- False for a log that predates `score_index`. The coordinator indexes such a log when it starts.
alter table logs add is_indexed boolean not null default false;

-- The one permitted change to the log is the redaction of a message by an erasure.
drop trigger append_only on events;
create trigger append_only before delete or truncate or update of workspace, number, experiment on events
execute function refuse_change();
create trigger redaction_only before update of message on events
when (current_setting('rematch.is_redacting', true) is distinct from 'on') execute function refuse_change();
