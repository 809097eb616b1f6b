from clinigate.api.routes.alerts import AlertRoutes as AlertRoutes
