-- name: lock_position
insert into positions (workspace) values ($1)
on conflict (workspace) do update set workspace = excluded.workspace
returning number;

-- name: save_entry
with demoted as (
    update catalogue set current = false
    where $5 and workspace = $1 and kind = $2 and name = $3 and current
        and case when project = $9 then version <> $4 else $10 end
)
insert into catalogue values ($1, $2, $3, $4, $5, $6, $7, $8, $9)
on conflict (workspace, kind, name, version, project)
do update set entry = excluded.entry, current = excluded.current or catalogue.current;

-- name: list_entries
select entry, current, created_at, number from catalogue
where workspace = $1 and kind = $2 and ($3::text is null or name = $3) and number < $4 and (current or not $6)
  and ($7::text is null or version = $7)
order by number desc limit $5;

-- name: save_conversation_results
insert into slots select * from unnest($1::text[], $2::text[], $3::integer[], $4::boolean[], $5::text[], $6::text[])
on conflict (experiment, role, slot) do update
set reused = excluded.reused, conversation = excluded.conversation, ending = excluded.ending;

-- name: list_incomplete_result_indexes
select role, ending, array_agg(slot) from slots where experiment = $1 and ending is not null group by role, ending;

-- name: save_replays
insert into replays select id, $1, number, facts from unnest($2::text[], $3::bigint[], $4::bytea[]) as new (id, number, facts)
on conflict do nothing;

-- name: list_replays
select replays.*, pipeline, version, mode from replays join sources on source = split_part(id, '-', 1)
where workspace = $1 and number < $2 and ($3::text is null or pipeline = $3) and ($4::text is null or version = $4)
order by number desc limit $5;

-- name: list_replays_by_id
select replays.*, pipeline, version, mode from replays join sources on source = split_part(id, '-', 1)
where id = any($2) and workspace || '' = $1;

-- name: delete_score_details
delete from notes using unnest($3::integer[], $4::text[]) as queued (slot, evaluator)
where experiment = $1 and role = $2 and notes.slot = queued.slot and notes.evaluator = queued.evaluator;

-- name: list_score_pages
select sheets.* from unnest($1::text[], $2::text[], $3::integer[]) as requested (experiment, role, page)
cross join lateral (
    select * from sheets where experiment = requested.experiment and role = requested.role and page = requested.page offset 0
) as sheets;

-- name: save_score_pages
insert into sheets select * from unnest($1::text[], $2::text[], $3::text[], $4::integer[], $5::bytea[])
on conflict (experiment, role, page, evaluator) do update set cells = excluded.cells;

-- name: save_score_details
insert into notes select * from unnest($1::text[], $2::text[], $3::integer[], $4::text[], $5::boolean[], $6::text[])
on conflict (experiment, role, slot, evaluator) do update set failed = excluded.failed, content = excluded.content;

-- name: save_endpoint_wait
insert into waits values ($1, $2, $3, $4)
on conflict (workspace, lane) do update set reason = excluded.reason, until = excluded.until;

-- name: get_first_error
select content from notes where experiment = $1 and role = $2 and evaluator = $3 and failed order by slot limit 1;

-- name: list_cases_from_position
select * from dataset_cases where dataset = $1 and position >= $2 order by position limit $3;

-- name: list_execution_indexes
select coalesce(array_agg(position order by position), '{}') as positions,
       coalesce(array_agg(rank order by position), '{}') as ranks
from dataset_cases where dataset = $1 and ($2::text is null or $2 = any(tags));

-- name: save_replay_config
insert into sources values ($1, $2, $3, $4) on conflict do nothing;

-- name: list_execution_indexes_by_source
select pipeline, version, origin, tags, first_reply, array_agg(rank) as ranks
from dataset_cases where dataset = $1 group by 1, 2, 3, 4, 5;
