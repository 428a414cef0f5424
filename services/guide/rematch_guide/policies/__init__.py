"""How the guide decides the user's next turn."""
