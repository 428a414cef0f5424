"""The unit of work, the event store and the repositories. No other package of this service runs SQL."""
