-- One row for each workspace that a command has named, even one that does not exist: it gets its rejection too.
create table logs (
    workspace text primary key,
    last_number bigint not null default 0,
    saved_number bigint not null default 0,  -- Experiments, conversations and spend are saved up to here.
    created boolean not null default false
);

create table events (
    workspace text collate "C" not null,
    number bigint not null,
    experiment text collate "C",
    message bytea not null,  -- As published, compressed.
    primary key (workspace, number)
);
create index events_of_experiment on events (experiment, number) where experiment is not null;
alter table events alter message set storage external;

create function refuse_change() returns trigger language plpgsql as $$
begin
    raise exception 'the event log is append-only';
end $$;
create trigger append_only before update or delete or truncate on events execute function refuse_change();

-- Uploads that no accepted command has named yet. Like the content store, this is not folded from the events.
create table uploads (
    workspace text not null,
    command text not null,
    chunk text not null,
    at timestamptz not null default now(),
    primary key (workspace, command)
);

-- The tables below are folded from the events.

create table outcomes (
    workspace text collate "C" not null,
    command text collate "C" not null,
    chunk text,
    primary key (workspace, command)
);

create table catalogue (
    workspace text not null,
    kind text not null,
    name text not null,
    version text not null,
    current boolean not null,
    entry bytea not null,
    primary key (workspace, kind, name, version)
);

create table dataset_cases (
    dataset text collate "C" not null,
    rank integer not null,
    content text collate "C" not null,
    turns integer not null,
    first_reply integer,
    has_scripts boolean not null,
    measures bytea,
    primary key (dataset, rank)
);

create table experiments (
    id text primary key,
    workspace text not null,
    attach_key text,
    ended boolean not null,
    has_room boolean not null,
    state bytea not null
) with (fillfactor = 50);
create index experiments_running on experiments (workspace) where not ended;

create table traces (
    workspace text not null,
    trace text not null,
    session text,
    key text not null,
    parts text[] not null,
    at timestamptz not null,
    primary key (workspace, trace)
);
create index traces_of_session on traces (workspace, key);

create table erased (
    workspace text not null,
    key text not null,
    primary key (workspace, key)
);

-- Work to be done again, which a side takes in order.
create table queues (
    workspace text not null,
    experiment text collate "C" not null,
    role text not null,
    place integer not null,
    item bytea not null,
    primary key (experiment, role, place)
);

-- A family is all the conversations of one version, mode and test case. They are numbered from 1.
create table conversations (
    family text collate "C" not null,
    ordinal integer not null,
    workspace text not null,
    claimed_at timestamptz,  -- Null once no side waits for it.
    usable boolean not null,
    finished_at timestamptz,
    scored text not null,  -- The Evaluator versions that have a reusable score.
    state bytea not null,
    primary key (family, ordinal)
) with (fillfactor = 70);
create index conversations_claimed on conversations (workspace, claimed_at) where claimed_at is not null;

-- What replays of a pipeline's shape, and evaluations by a judge, have cost so far.
create table spend (
    workspace text not null,
    subject text not null,
    usd double precision not null,
    count bigint not null,
    primary key (workspace, subject)
);
