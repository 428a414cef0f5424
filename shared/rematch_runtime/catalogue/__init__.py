"""Catalogue lookups that the coordinator and the projection both perform on their own tables."""
