"""The guide service: simulates a user who either approves or ends the conversation."""
