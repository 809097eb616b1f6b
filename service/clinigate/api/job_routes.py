from clinigate.api.jobs.routes import JobRoutes as JobRoutes
