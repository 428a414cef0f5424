"""The API of the `store` schema, which all services share. `rematch_runtime.secrets` adds the `secrets` table."""
