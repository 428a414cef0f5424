-- `rematch restore` also runs this file, since a backup may predate it. So it must stay idempotent.

create table if not exists store.revoked_keys (id text primary key);

-- Erasures that a restore carried over from the data that it replaced.
create table if not exists store.restored_erasures (
    workspace text not null,
    key text not null,  -- Or a replay's id.
    event_number bigint,  -- The log's position once the coordinator has applied it. Null until then.
    primary key (workspace, key)
);
