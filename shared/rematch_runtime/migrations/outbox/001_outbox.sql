create table outbox (
    id bigint generated always as identity primary key,
    topic text not null,
    key text not null,
    message bytea not null,  -- Compressed: a list of work shrinks to a tenth, and so does the write-ahead log.
    size integer not null,  -- As it is sent.
    traceparent text,
    added_at timestamptz not null default now()
);
alter table outbox alter message set storage external;
