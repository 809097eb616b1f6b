"""What the routes for jobs and for changes of stage share: the caller, the body and the errors."""

from collections.abc import Collection
from typing import TypeVar

from litestar.di import Provide
from pydantic import ValidationError

from clinigate.api.bodies import decode
from clinigate.api.job_uploads import AnyRequest
from clinigate.api.service import Service
from clinigate.contracts.documents import Document, faults
from clinigate.inference.records import MOST_UNKNOWN_NAMED, BadRecord, Fault
from clinigate.store.keys import Key, Role

Shape = TypeVar("Shape", bound=Document)


def caller_with(roles: Collection[Role]) -> Provide:
    async def caller(request: AnyRequest, service: Service) -> Key:
        return await service.access.caller(request.headers.get("authorization", "").encode("latin-1"), roles)

    return Provide(caller)


async def read_document(request: AnyRequest, shape: type[Shape]) -> Shape:
    try:
        return shape.model_validate(decode(await request.body()))
    except ValidationError as error:
        named = faults(error)[:MOST_UNKNOWN_NAMED]
        raise BadRecord([Fault(field[:128] or "body", detail) for field, detail in named]) from None
