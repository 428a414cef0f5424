"""One repository for each group of tables. Each is bound to one transaction and one workspace."""
