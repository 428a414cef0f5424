create table content (
    workspace text collate "C" not null,
    hash text collate "C" not null,
    body bytea not null,
    about text,  -- Not indexed: only an erasure looks for it.
    saves bigint not null default 1,  -- An upload that expires takes its own back.
    primary key (hash, workspace)
);
-- Bodies are compressed already.
alter table content alter body set storage external;

create table secrets (
    workspace text not null,
    name text not null,
    origin text not null,
    value text not null,
    primary key (workspace, name, origin)
);

create table keys (
    id text primary key,
    digest bytea not null unique,
    workspace text not null,
    level text not null,
    name text not null,
    created_at timestamptz not null default now()
);
create index keys_of_workspace on keys (workspace, created_at);
