-- The project directory that an entry belongs to. Empty if the whole workspace shares it.
alter table catalogue
    add column project text not null default '',
    drop constraint catalogue_pkey,
    add primary key (workspace, kind, name, version, project);
