"""Message handlers. Each loads state through the unit of work, calls the domain rules, and records the result."""
