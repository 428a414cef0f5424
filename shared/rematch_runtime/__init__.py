"""Infrastructure that all services share: messaging, the job queue, the `store` schema, secrets and the sandbox."""
