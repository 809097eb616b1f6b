from clinigate.api.outcomes.routes import Outcomes as Outcomes
