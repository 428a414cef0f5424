"""The `rematch` command. `command_table` declares the commands, and the `*_commands` modules implement them."""
