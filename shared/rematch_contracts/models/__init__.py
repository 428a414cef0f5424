"""The data that commands, events and responses contain."""
