-- A finished job keeps its row, so that a repeated request is answered with the stored result.
create table jobs (
    id text collate "C" primary key,
    workspace text not null,
    experiment text,
    traceparent text,
    lane text collate "C" not null,
    priority integer not null,
    arrival bigint generated always as identity,
    request bytea not null,
    holder text,
    fence integer not null default 0,
    lease_until timestamptz,
    crashes integer not null default 0,
    withdrawn boolean not null default false,
    exclusive text[],  -- Jobs that share a key never overlap: all but one are blocked.
    blocked boolean not null,
    checkpoint bytea,
    result bytea,
    finished_at timestamptz
) with (fillfactor = 48);  -- Room for each row's claim on its own page, which spares the indexes.
create index jobs_waiting on jobs (lane, priority, arrival) where finished_at is null and not blocked;
create index jobs_exclusive on jobs (arrival) where finished_at is null and exclusive is not null;

-- One replica at a time works an endpoint's lane, which makes its concurrency limit hold across replicas.
create table lanes (
    lane text collate "C" primary key,
    owner text not null,
    lease_until timestamptz not null
);
