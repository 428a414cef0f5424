-- Runs after the backup is loaded, in the same transaction. It revokes keys again, and records the erasures that the
-- coordinator must apply again. Either side may be from a version without `revoked_keys` and `restored_erasures`.
do $$
begin
    if to_regclass('replaced_store.keys') is null then
        return;
    end if;

    if to_regclass('replaced_store.revoked_keys') is not null then
        insert into store.revoked_keys select id from replaced_store.revoked_keys on conflict do nothing;
        insert into store.restored_erasures select workspace, key from replaced_store.restored_erasures
        on conflict do nothing;
    end if;

    -- Version 0.1 revoked a key without a record. If the replaced log continues the backup's, a missing key was revoked.
    if not exists (select from store.migrations where name like '%_restore_records.sql') then
        insert into store.revoked_keys
        select id from store.keys
        join coordinator.logs using (workspace)
        join coordinator.events as restored on (restored.workspace, restored.number) = (logs.workspace, logs.last_number)
        join replaced_coordinator.events as replaced
            on (replaced.workspace, replaced.number, replaced.message) = (logs.workspace, restored.number, restored.message)
        where id not in (select id from replaced_store.keys)
        on conflict do nothing;
    end if;
    delete from store.keys where id in (select id from store.revoked_keys);

    insert into store.restored_erasures
    select workspace, key from replaced_coordinator.erased
    union
    select workspace, family || '-' || ordinal from replaced_coordinator.conversations
    where not usable and state like '%"erased":true%'
    on conflict (workspace, key) do update set event_number = null;

    drop schema replaced_store, replaced_coordinator cascade;
end $$;
