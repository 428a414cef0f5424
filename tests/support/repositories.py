"""A project directory that is a git repository."""

import subprocess

from tests.support.project import ProjectDirectory

AGENT = """
from pathlib import Path

import prompts

def answer(question):
    return prompts.PREFIX + Path("suffix.txt").read_text()
"""
"""Its answer is `yes` only with the module and the data file of `write_agent`'s defaults."""


def write_agent(directory, prefix="y", suffix="es", subdirectory="."):
    directory.write(f"{subdirectory}/agent.py", AGENT)
    directory.write(f"{subdirectory}/prompts.py", f"PREFIX = {prefix!r}\n")
    directory.write(f"{subdirectory}/suffix.txt", suffix)


def build_side(function="agent:answer", **fields):
    return {"pipeline": "support", "python": function, **fields}


class Repository(ProjectDirectory):
    def __init__(self, path):
        super().__init__(path)
        self.run_git("init", "--initial-branch=main")

    def run_git(self, *arguments):
        settings = (
            "user.name=Test",
            "user.email=test@example.com",
            "commit.gpgsign=false",
            "protocol.file.allow=always",
        )
        command = ["git", *(part for setting in settings for part in ("-c", setting)), *map(str, arguments)]
        return subprocess.run(command, cwd=self.path, check=True, capture_output=True, text=True).stdout.strip()

    def commit_all(self):
        self.run_git("add", "--all")
        self.run_git("commit", "--message=Change")
        return self.run_git("rev-parse", "HEAD")

    def read_all_files(self):
        """Return the content of every file, those of `.git` included."""
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}
