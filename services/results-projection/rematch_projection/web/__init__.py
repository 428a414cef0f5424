"""The web pages. They read through the API's own functions, and their script writes through its routes."""
