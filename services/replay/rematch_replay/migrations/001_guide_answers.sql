-- Answers that reached a replica other than the one that runs their replay.
create table guide_answers (
    id text primary key,
    answer bytea not null,
    arrived_at timestamptz not null default now()
);
