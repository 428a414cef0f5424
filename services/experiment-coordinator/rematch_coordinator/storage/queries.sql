-- name: lock_log
-- The no-op update locks the row.
insert into logs (workspace, is_indexed) values ($1, true)
on conflict (workspace) do update set workspace = excluded.workspace
returning last_number, saved_number, created;

-- name: mark_log_saved
update logs set saved_number = last_number where workspace = $1 and saved_number < last_number;

-- name: mark_workspace_created
update logs set created = true where workspace = $1;

-- name: mark_log_indexed
update logs set is_indexed = true where workspace = $1;

-- name: select_log_positions
select workspace, last_number from logs;

-- name: select_unindexed_logs
select workspace from logs where not is_indexed;

-- name: select_logs_without_state
-- A log with more than its `WorkspaceCreated` event always has outcomes, unless the state tables were emptied.
select workspace from logs
where last_number > 1 and not exists (select from outcomes where outcomes.workspace = logs.workspace);

-- name: append_events
with appended as (insert into events select $1, * from unnest($2::bigint[], $3::text[], $4::bytea[]) returning number)
update logs set last_number = (select max(number) from appended) where workspace = $1;

-- name: select_events_after
select number, message from events where workspace = $1 and number > $2 order by number limit $3;

-- name: select_experiment_events
select number, message from events where experiment = $1 and number > $2 order by number limit 100;

-- name: select_event
select message from events where workspace = $1 and number = $2;

-- name: allow_redaction
set local rematch.is_redacting = on;

-- name: forbid_redaction
set local rematch.is_redacting = off;

-- name: redact_event
update events set message = $3 where workspace = $1 and number = $2;

-- name: insert_score_index
insert into score_index values ($1, $2, $3, $4) on conflict do nothing;

-- name: select_event_numbers_by_test_case
select number from score_index where workspace = $1 and test_cases && $2 order by number;

-- name: select_event_numbers_by_metric_key
select number from score_index where workspace = $1 and metric_keys && $2 order by number;

-- name: select_outcome
select chunk from outcomes where command = $2 and workspace = $1;

-- name: insert_outcome
insert into outcomes values ($1, $2, $3);

-- name: select_entries
select entry from catalogue
where workspace = $1 and kind = $2 and name = $3 and (version = $4 or ($4 is null and current))
order by project;

-- name: select_entry_names
select distinct name from catalogue where workspace = $1 and kind = $2 order by name limit 1000;

-- name: select_entry_versions
select distinct version from catalogue where workspace = $1 and kind = $2 and name = $3 order by version limit 1000;

-- name: select_current_entries
select entry from catalogue where workspace = $1 and kind = $2 and current;

-- name: select_entries_by_version
select entry from catalogue where workspace = $1 and kind = $2 and version = any($3);

-- name: upsert_entry
-- $5: the entry becomes current. $8: it also replaces the current entry of every other project.
with demoted as (
    update catalogue set current = false
    where $5 and workspace = $1 and kind = $2 and name = $3 and current
        and case when project = $7 then version <> $4 else $8 end
)
insert into catalogue values ($1, $2, $3, $4, $5, $6, $7)
on conflict (workspace, kind, name, version, project)
do update set entry = excluded.entry, current = excluded.current or catalogue.current;

-- name: select_dataset_is_indexed
select true from dataset_cases where dataset = $1 and rank = 0;

-- name: select_dataset_has_scripts
select true from dataset_cases where dataset = $1 and has_scripts limit 1;

-- name: select_dataset_contains
select exists (select from dataset_cases where dataset = $1 and content = any($2));

-- name: select_case_range
select rank, content, turns, first_reply, has_scripts, measures from dataset_cases
where dataset = $1 and rank >= $2 order by rank limit $3;

-- name: select_cases_by_index
select rank, content, turns, first_reply, has_scripts, measures from dataset_cases
where dataset = $1 and rank = any($2) order by rank;

-- name: select_recording_groups
select first_reply, turns > 1 as is_multi_turn, count(*) from dataset_cases where dataset = $1 group by 1, 2;

-- name: select_turn_counts
select coalesce(sum(turns), 0), count(*) filter (where turns > 1) from dataset_cases where dataset = $1;

-- name: delete_dataset_cases
delete from dataset_cases
where dataset = any(array(select version from catalogue where workspace = $1 and kind = 'Dataset'));

-- name: select_experiments_by_id
select state, workspace from experiments where id = any($1);

-- name: select_experiments
select state from experiments where workspace = $1;

-- name: select_active_experiments
select state from experiments where workspace = $1 and not ended;

-- name: select_active_experiment_ids
select id from experiments where workspace = $1 and not ended;

-- name: select_active_experiments_by_attach_key
select state from experiments where workspace = $1 and not ended and attach_key = $2;

-- name: select_experiments_with_capacity
select workspace, id from experiments where not ended and has_room;

-- name: select_active_workspaces
select distinct workspace from experiments where not ended;

-- name: count_active_experiments
select count(*) from experiments where not ended;

-- name: upsert_experiments
insert into experiments (workspace, id, attach_key, ended, has_room, state)
select $1, * from unnest($2::text[], $3::text[], $4::boolean[], $5::boolean[], $6::bytea[])
on conflict (id) do update set ended = excluded.ended, has_room = excluded.has_room, state = excluded.state;

-- name: delete_experiment
delete from experiments where id = $1;

-- name: select_queue_items
select item from queues where experiment = $1 and role = $2 and place >= $3 order by place limit $4;

-- name: delete_side_queue
delete from queues where experiment = $1 and role = $2;

-- name: delete_experiment_queues
delete from queues where experiment = $1;

-- name: select_conversations_by_id
-- `|| ''` and `offset 0` make the planner use the primary key for each id.
select state from unnest($2::text[], $3::integer[]) as requested (family, ordinal)
cross join lateral (
    select state from conversations
    where family = requested.family and ordinal = requested.ordinal and workspace || '' = $1 offset 0
) as matching;

-- name: select_conversations_by_reuse_key
-- For each reuse key (`family`): up to $2 reusable conversations, finished ones first, and the one with the last ordinal.
select state from unnest($1::text[]) as requested (family)
cross join lateral (
    (
        select state from conversations where family = requested.family and usable
        order by finished_at is null, ordinal desc limit $2
    )
    union all
    (select state from conversations where family = requested.family order by ordinal desc limit 1)
) as matching;

-- name: select_referenced_conversations
select state from conversations where workspace = $1 and claimed_at is not null;

-- name: renew_overdue_conversations
-- Restarts the timeout of the conversations that it returns.
update conversations set claimed_at = now() where workspace = $1 and claimed_at < now() - $2::interval
returning state;

-- name: select_reusable_groups
-- Up to $3 reusable conversations for each test case, grouped by the Evaluator versions that have scored them.
select scored, count(*), min(finished_at), max(finished_at), has_diverged
from dataset_cases cross join lateral (
    select scored, finished_at, position('"ending":"diverged"' in state) > 0 as has_diverged from conversations
    where family = $2 || '-' || dataset_cases.content and usable and (finished_at is not null or $4)
    order by ordinal desc limit $3
) as reusable
where dataset = $1
group by scored, has_diverged;

-- name: upsert_conversations
insert into conversations (workspace, family, ordinal, claimed_at, usable, finished_at, scored, state)
select $1, family, ordinal, case when claimed then now() end, usable, finished_at, scored, state
from unnest($2::text[], $3::integer[], $4::boolean[], $5::boolean[], $6::timestamptz[], $7::text[], $8::bytea[])
    as changed (family, ordinal, claimed, usable, finished_at, scored, state)
on conflict (family, ordinal) do update
set claimed_at = case when excluded.claimed_at is not null then coalesce(conversations.claimed_at, now()) end,
    usable = excluded.usable, finished_at = excluded.finished_at, scored = excluded.scored, state = excluded.state;

-- name: add_costs
insert into spend select $1, * from unnest($2::text[], $3::double precision[], $4::bigint[])
on conflict (workspace, subject) do update set usd = spend.usd + excluded.usd, count = spend.count + excluded.count;

-- name: select_mean_costs
select subject, usd / count from spend where workspace = $1 and subject = any($2);

-- name: insert_upload
insert into uploads values ($1, $2, $3);

-- name: delete_uploads
delete from uploads where workspace = $1 and command = any($2);

-- name: select_orphaned_uploads
select workspace, command, chunk from uploads
where at < now() - $1::interval and workspace = coalesce($2, workspace) limit 20;

-- name: upsert_trace
insert into traces values ($1, $2, $3, $4, array[$5], $6)
on conflict (workspace, trace) do update
set session = excluded.session, key = excluded.key, parts = array_remove(traces.parts, $5) || $5, at = excluded.at;

-- name: select_trace_sessions
select trace, session from traces where workspace = $1 and trace = any($2);

-- name: select_session_traces
select trace, parts from traces where workspace = $1 and key = $2;

-- name: select_orphaned_traces
select workspace, trace, parts from traces
where at < now() - $1::interval and workspace = coalesce($2, workspace) and not exists (
    select from sessions where sessions.workspace = traces.workspace and sessions.key in (traces.key, traces.trace)
)
limit 1000;

-- name: delete_traces
delete from traces where workspace = $1 and trace = any($2);

-- name: delete_orphans
with deleted as (delete from outcomes where workspace = $1 and command = any($2))
delete from traces where workspace = $1 and trace = any($3);

-- name: select_erased_keys
select key from erased where workspace = $1;

-- name: insert_erased_keys
insert into erased select $1, * from unnest($2::text[]) on conflict do nothing;

-- name: request_purges
insert into pending_purges (target, workspace) select unnest($2::text[]), $1
on conflict (target, workspace) do update set erased_at = excluded.erased_at;

-- name: claim_purges
update pending_purges set retry_at = now() + interval '5 minutes'
where target = $1 and retry_at < now() and erased_at < now() - $2::interval
returning workspace, erased_at;

-- name: complete_purges
-- A row whose `erased_at` has changed stays, for the erasure that happened during the purge.
with completed as (select * from unnest($2::text[], $3::timestamptz[]) as claimed (workspace, erased_at)),
deleted as (delete from pending_purges where target = $1 and (workspace, erased_at) in (table completed))
update pending_purges set retry_at = '-infinity'
where target = $1 and workspace = any($2) and (workspace, erased_at) not in (table completed);
