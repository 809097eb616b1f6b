from clinigate.api.routes.stages import StageRoutes as StageRoutes
