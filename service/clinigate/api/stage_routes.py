"""Promotion, rollback and retirement, for admins. The gate and the audit trail are the command line's."""

import asyncio

from litestar import Controller, post
from litestar.datastructures import CacheControlHeader

from clinigate.api.job_requests import caller_with, read_document
from clinigate.api.job_shapes import Decision, Promote, Retire, RollBack
from clinigate.api.job_uploads import LARGEST_FIELD, AnyRequest, find_version
from clinigate.api.service import Service
from clinigate.registry import Registry, promotion
from clinigate.store.keys import Key


class StageRoutes(Controller):
    path = "/models/{name:str}"
    cache_control = CacheControlHeader(no_store=True)
    dependencies = {"caller": caller_with(["admin"])}
    request_max_body_size = LARGEST_FIELD

    @post("/versions/{version:int}/promote", status_code=200)
    async def promote(
        self, request: AnyRequest, service: Service, caller: Key, name: str, version: int
    ) -> Decision:
        body, registry = await read_document(request, Promote), _acting_as(service, caller)
        found = await asyncio.to_thread(find_version, registry, f"{name}@{version}")
        made = await asyncio.to_thread(
            promotion.promote, registry, found, body.stage, body.override, body.reason
        )
        return await _in_effect(service, Decision(**vars(made)))

    @post("/rollback", status_code=200)
    async def rollback(self, request: AnyRequest, service: Service, caller: Key, name: str) -> Decision:
        body, registry = await read_document(request, RollBack), _acting_as(service, caller)
        await asyncio.to_thread(find_version, registry, name)
        made = await asyncio.to_thread(promotion.rollback, registry, name, body.reason, body.override)
        return await _in_effect(service, Decision(**vars(made)))

    @post("/versions/{version:int}/retire", status_code=200)
    async def retire(
        self, request: AnyRequest, service: Service, caller: Key, name: str, version: int
    ) -> Decision:
        body, registry = await read_document(request, Retire), _acting_as(service, caller)
        found = await asyncio.to_thread(find_version, registry, f"{name}@{version}")
        await asyncio.to_thread(promotion.retire, registry, found, body.reason)
        return await _in_effect(service, Decision(model=name, version=version, stage="retired"))


def _acting_as(service: Service, caller: Key) -> Registry:
    return Registry(service.store.acting_as(caller.name))


async def _in_effect(service: Service, decision: Decision) -> Decision:
    """So that the caller's next prediction from this process follows it."""
    await service.refresh_deployments()
    return decision
