-- A cancelled job keeps its checkpoint in order to resume, so an erasure must find it after it has finished.
create index jobs_suspended on jobs (workspace) where withdrawn and result is null;
