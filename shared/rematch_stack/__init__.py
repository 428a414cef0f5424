"""The embedded stack and the operator commands. It starts the services as processes and never imports them."""
