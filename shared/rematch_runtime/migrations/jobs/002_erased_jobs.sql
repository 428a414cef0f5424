alter table jobs add is_erased boolean not null default false;
create index jobs_erased on jobs (id) where is_erased;

-- The number of the last tombstone that has been applied to the jobs.
create table tombstone_position (number bigint not null);
insert into tombstone_position values (0);
