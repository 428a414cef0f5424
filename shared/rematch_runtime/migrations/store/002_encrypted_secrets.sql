-- SQL has no access to the encryption key. The first service to start encrypts these rows and drops the table.
alter table secrets rename to plaintext_secrets;
alter index secrets_pkey rename to plaintext_secrets_pkey;

create table secrets (
    workspace text not null,
    name text not null,
    origin text not null,
    version text not null,
    ciphertext text not null,
    created_at timestamptz not null default clock_timestamp(),
    saved_at timestamptz not null default clock_timestamp(),  -- The version that was saved last is the current one.
    assigned_at timestamptz,  -- When it was last saved for the whole workspace, and not for one run.
    primary key (workspace, name, origin, version)
);
