"""The routes that Litestar serves, apart from those of jobs and outcomes."""
