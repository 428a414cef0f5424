create table sessions (
    workspace text collate "C" not null,
    key text collate "C" not null,
    number bigint not null,
    at timestamptz not null,
    content text collate "C" not null,
    listed bytea not null,
    primary key (workspace, key)
);
create index sessions_newest on sessions (workspace, number);
create index sessions_by_content on sessions (content);
