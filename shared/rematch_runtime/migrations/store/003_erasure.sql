-- The keys by which an erasure finds a row. For test cases and spans, `about` lists them. For derived content it is a
-- work id, whose second part is the test case's hash or, for a summary, the Experiment's id.
create function owner_keys(about text) returns text[] language sql immutable
return case when strpos(about, '-') > 0 then array[split_part(about, '-', 2)] else string_to_array(about, ' ') end;

create index content_by_owner on content using gin (owner_keys(about)) where about is not null;

-- Sessions disable bitmap scans, which a GIN index needs. The `|| ''` keeps the planner off the primary key.
create function find_owned_content(workspace_name text, keys text[]) returns table (hash text, about text)
language sql stable set enable_bitmapscan = on as $$
    select hash, about from store.content
    where about is not null and store.owner_keys(about) && keys and workspace || '' = workspace_name
$$;

-- Erased keys, replay ids and summary ids. `number` rises in commit order.
create table tombstones (
    workspace text collate "C" not null,
    key text collate "C" not null,
    number bigint generated always as identity unique,
    primary key (key, workspace)
);

-- An erasure takes this lock exclusively, so it sees every earlier save, and every later save sees its tombstones.
create function save_content(workspace_name text, hashes text[], bodies bytea[], abouts text[]) returns void
language plpgsql as $$
begin
    perform pg_advisory_xact_lock_shared(hashtext('rematch content'), hashtext(workspace_name));
    insert into store.content
    select workspace_name, * from unnest(hashes, bodies, abouts) as batch (hash, body, about)
    where coalesce(strpos(batch.about, '-'), 0) = 0 or not exists (
        select from store.tombstones
        where key in (split_part(batch.about, '-', 2), split_part(batch.about, '.', 1)) and workspace = workspace_name
    )
    -- A test case is stored once for all the sessions that hold it, so its owners accumulate.
    on conflict (hash, workspace) do update set saves = content.saves + 1, about = case
        when string_to_array(content.about, ' ') @> string_to_array(excluded.about, ' ') then content.about
        else nullif(concat_ws(' ', content.about, excluded.about), '')
    end;
end $$;

-- The record by which a restore revokes an API key again.
create function record_revocation() returns trigger language plpgsql as $$
begin
    insert into store.revoked_keys values (old.id) on conflict do nothing;
    return null;
end $$;
create trigger record_revocation after delete on keys for each row execute function record_revocation();
