-- name: enqueue_jobs
with inserted as (
    insert into jobs (workspace, experiment, traceparent, id, lane, priority, request, exclusive, blocked)
    select $1, $7, $8, id, lane, priority, request, string_to_array(exclusive, ' '), exclusive is not null
    from unnest($2::text[], $3::text[], $4::integer[], $5::bytea[], $6::text[])
        as new (id, lane, priority, request, exclusive)
    on conflict (id) do nothing
    returning true
)
select count(*) from inserted;

-- name: resume_jobs
-- Reverts a cancellation. A job that its worker is still stopping returns to the queue when it is released.
update jobs
set withdrawn = false,
    request = new.request,
    blocked = blocked or (finished_at is not null and exclusive is not null),
    finished_at = null
from unnest($1::text[], $2::bytea[]) as new (id, request)
where jobs.id = new.id and withdrawn and result is null;

-- name: load_results
select result from jobs where id = any($1) and result is not null;

-- name: cancel_jobs
-- A job that never started finishes here. One that is leased, or whose checkpoint may need a cleanup, is finished by
-- a worker.
update jobs
set withdrawn = true,
    finished_at = case when checkpoint is null and (lease_until is null or lease_until < now()) then now() end
where id = any($1) and finished_at is null;

-- name: list_pending_concurrency_keys
-- A loose index scan: one lookup for each concurrency key (the column `lane`), however many jobs it has.
with recursive pending as (
    (select lane from jobs where finished_at is null and not blocked order by lane limit 1)
    union all
    select (select lane from jobs where finished_at is null and not blocked and lane > pending.lane order by lane limit 1)
    from pending where pending.lane is not null
)
select lane from pending where lane is not null;

-- name: lease_concurrency_keys
insert into lanes select lane, $2, now() + $3::interval from unnest($1::text[]) as lane order by lane
on conflict (lane) do update set owner = excluded.owner, lease_until = excluded.lease_until
where lanes.owner = excluded.owner or ($4 and lanes.lease_until < now())
returning lane;

-- name: release_concurrency_keys
delete from lanes where owner = $1 and lane = any($2);

-- name: claim_jobs
-- An expired lease counts as a crash, which this job may have caused. The exception is the caller's own lease: it
-- expired during an outage, and keeps its fencing token.
update jobs
set holder = $4,
    lease_until = now() + $3::interval,
    fence = fence + (holder is distinct from $4)::integer,
    crashes = crashes + (lease_until is not null and holder <> $4)::integer
where ctid = any(array(
    select ctid from jobs
    where lane = $1 and finished_at is null and not blocked
        and (lease_until is null or (lease_until < now() and ($5 or holder = $4)))
    order by priority, arrival
    limit $2
    for update skip locked
))
returning id, workspace, request, fence, crashes, withdrawn, checkpoint, experiment, traceparent, priority, arrival;

-- name: quarantine_jobs
update jobs set lane = $2, lease_until = null where id = any($1);

-- name: renew_leases
-- Skips a job that was just released, which would otherwise wait for the lease to expire and count a crash.
update jobs set lease_until = now() + $3::interval
from unnest($1::text[], $2::integer[]) as leased (id, fence)
where jobs.id = leased.id and jobs.fence = leased.fence and jobs.lease_until is not null
returning jobs.id, jobs.withdrawn;

-- name: complete_jobs
-- Requires the latest fencing token. A job without a result returns to the queue, unless it is cancelled and
-- either has no checkpoint or is suspended, which means that it has reported its cost and needs no cleanup.
update jobs
set result = completed.result,
    request = case when completed.result is null then request else '' end,
    lease_until = null,
    checkpoint = case when completed.result is null then checkpoint end,
    finished_at = case when completed.result is not null or (withdrawn and (checkpoint is null or is_suspended))
        then now() end
from unnest($1::text[], $2::integer[], $3::bytea[], $4::boolean[]) as completed (id, fence, result, is_suspended)
where jobs.id = completed.id and jobs.fence = completed.fence and jobs.result is null
returning jobs.id;

-- name: count_jobs
select count(*) filter (where lease_until is null or lease_until < now()), count(*) filter (where lease_until >= now())
from jobs where finished_at is null and not blocked;

-- name: prune_jobs
-- The checkpoint of a suspended job holds paid work, so it is retained like a conversation.
delete from jobs where finished_at < now() - interval '7 days' and checkpoint is null;

-- name: save_checkpoint
update jobs set checkpoint = case when not is_erased then $3::bytea end, priority = -1
where id = $1 and fence = $2 and finished_at is null returning true;

-- name: list_exclusive_jobs
select id, lane, exclusive, blocked from jobs where finished_at is null and exclusive is not null order by arrival;
