"""What the server says of itself, at /docs and /openapi.json."""
