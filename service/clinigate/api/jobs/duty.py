"""When the server's supervisor starts a worker, and what becomes of a job whose worker died."""

from clinigate.monitoring.watch.supervisor import Duty
from clinigate.store.jobs import LONGEST_RUN, Jobs

JOBS = Duty(
    name="A validation job",
    work="clinigate.sdk.jobs:work",
    due=lambda store: any(job.state == "queued" for job in Jobs(store).tidy()),
    longest_seconds=LONGEST_RUN.total_seconds(),
    on_failure=lambda store, why: Jobs(store).interrupted(why, or_next=True),
    on_start=lambda store: Jobs(store).interrupted("the server stopped"),
    pause_seconds=0.5,
)
