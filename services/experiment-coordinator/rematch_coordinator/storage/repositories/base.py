from rematch_runtime.database.connections import Connection


class Repository:
    def __init__(self, db: Connection, workspace: str) -> None:
        self._db = db
        self._workspace = workspace
