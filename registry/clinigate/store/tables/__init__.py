"""The schema. A change here needs a migration; a test compares the two."""

from clinigate.store.tables.access import api_keys as api_keys
from clinigate.store.tables.access import audit as audit
from clinigate.store.tables.access import sessions as sessions
from clinigate.store.tables.base import metadata as metadata
from clinigate.store.tables.log import answers as answers
from clinigate.store.tables.log import predictions as predictions
from clinigate.store.tables.models import fitted_patients as fitted_patients
from clinigate.store.tables.models import promotions as promotions
from clinigate.store.tables.models import validations as validations
from clinigate.store.tables.models import versions as versions

REVISION = "0001"
