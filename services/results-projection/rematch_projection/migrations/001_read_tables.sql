create table positions (
    workspace text primary key,
    number bigint not null default 0
);

create table workspaces (
    name text primary key,
    description bytea not null,
    created_at timestamptz not null
);

create table outcomes (
    workspace text collate "C" not null,
    command text collate "C" not null,
    message bytea not null,
    primary key (workspace, command)
);

create table catalogue (
    workspace text not null,
    kind text not null,
    name text not null,
    version text not null,
    current boolean not null,
    entry bytea not null,
    number bigint not null,
    created_at timestamptz not null,
    primary key (workspace, kind, name, version)
);

create table dataset_cases (
    dataset text collate "C" not null,
    position integer not null,
    rank integer not null,
    id text not null,
    tags text[] not null,
    pipeline text,
    version text,
    origin text,
    first_reply integer,
    listed bytea not null,
    primary key (dataset, position)
);

create table experiments (
    id text primary key,
    workspace text not null,
    kind text not null,
    number bigint not null,
    created_at timestamptz not null,
    updated_at timestamptz not null,
    ended boolean not null,
    progress bytea not null
) with (fillfactor = 50);
create index experiments_newest on experiments (workspace, kind, number);
create index experiments_running on experiments (id) where not ended;

-- Which conversation stands in each slot of a side.
create table slots (
    experiment text collate "C" not null,
    role text collate "C" not null,
    slot integer not null,
    reused boolean not null,
    conversation text not null,
    primary key (experiment, role, slot)
);

-- Every replayed conversation, also of an Experiment that was deleted.
create table replays (
    id text collate "C" primary key,
    workspace text collate "C" not null,
    number bigint not null,
    facts bytea not null
);
create index replays_newest on replays (workspace, number);

-- What the start of a conversation's id stands for.
create table sources (
    source text primary key,
    pipeline text not null,
    version text not null,
    mode text not null
);

-- Values by column, a few hundred slots to a row: reading a million of them takes milliseconds.
create table sheets (
    experiment text collate "C" not null,
    role text collate "C" not null,
    evaluator text collate "C" not null,
    page integer not null,
    cells bytea not null,
    primary key (experiment, role, page, evaluator)
) with (fillfactor = 50);
alter table sheets alter cells set storage main;

-- Only scores with a rationale or an error have a row.
create table notes (
    experiment text collate "C" not null,
    role text collate "C" not null,
    slot integer not null,
    evaluator text collate "C" not null,
    failed boolean not null,
    content text,
    primary key (experiment, role, slot, evaluator)
);
create index notes_failed on notes (experiment, role, evaluator, slot) where failed;

create table waits (
    workspace text not null,
    lane text not null,
    reason text not null,
    until timestamptz not null,
    primary key (workspace, lane)
);
