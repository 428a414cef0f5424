-- How the slot's replay ended early: 'diverged' or 'capped'. Null for a complete conversation and a failed replay.
alter table slots add column ending text;

update slots set ending = incomplete.facts ->> 'ending'
from (
    select id, convert_from(facts, 'UTF8')::json as facts from replays
    where position('"ending":' in facts) > 0 and position('"error":' in facts) = 0
) as incomplete
where incomplete.id = slots.conversation;

create index slots_incomplete on slots (experiment) where ending is not null;
