-- Runs before the backup is loaded, in the same transaction. It keeps two schemas for `restore_carry_over.sql`.
do $$
begin
    if to_regclass('store.keys') is not null and to_regclass('coordinator.erased') is not null then
        alter schema store rename to replaced_store;
        alter schema coordinator rename to replaced_coordinator;
    end if;
end $$;
