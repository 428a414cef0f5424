"""Routes that receive files and live spans."""

import asyncio
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from rematch_contracts.base import Name, ProjectDirectory, Slug
from rematch_contracts.commands import ImportTestCases, RecordSpans, UploadTestCases
from rematch_contracts.envelope import DEFAULT_WORKSPACE, MAX_MESSAGE_BYTES
from rematch_contracts.models.imports import ImportOptions, ImportResult
from rematch_importers import traces
from rematch_importers.dataset_reader import DatasetReader, redact_model
from rematch_importers.errors import InvalidFileError
from rematch_importers.upload_chunks import iter_upload_chunks
from rematch_projection.api.bodies import StrictRoute, build_too_large_error, parse_json_body
from rematch_projection.api.context import ContextDependency, Workspace
from rematch_projection.api.grants import GrantDependency
from rematch_projection.api.relay import CommandRelay
from rematch_projection.errors import ApiError

router = APIRouter(prefix="/workspaces/{workspace}", tags=["uploads"])
otlp_router = APIRouter(route_class=StrictRoute, tags=["uploads"])

MAX_FILE_BYTES = 4 * 2**30
_PROTOBUF = "application/x-protobuf"


class Upload(ImportOptions):
    name: Name
    """The file's name, with its extension."""
    dataset: Name | None = None
    project: ProjectDirectory | None = None
    """On the embedded stack, the project directory that has the Dataset."""
    replace: bool = False
    dry_run: bool = False


@router.post("/uploads")
async def upload_file(
    workspace: Workspace, upload: Annotated[Upload, Query()], request: Request, context: ContextDependency
) -> ImportResult:
    """Imports the file that is the body, in any format that `rematch import` reads."""
    size_error = ApiError(413, "too_large", f"A file may be up to {MAX_FILE_BYTES // 2**30} GiB.")
    if int(request.headers.get("content-length", 0)) > MAX_FILE_BYTES:
        raise size_error
    with tempfile.NamedTemporaryFile() as file:
        async for part in request.stream():
            if file.tell() + file.write(part) > MAX_FILE_BYTES:
                raise size_error
        file.flush()
        try:
            dataset_reader = DatasetReader(Path(file.name), upload.to_base_model(ImportOptions), upload.name)
            chunk_bodies, chunk_ids = iter_upload_chunks(dataset_reader), []
            # A single thread, because a reader may hold thread-bound resources.
            with ThreadPoolExecutor(1) as executor:
                while body := await asyncio.wrap_future(executor.submit(next, chunk_bodies, b"")):
                    if not upload.dry_run:
                        chunk = UploadTestCases.model_validate(parse_json_body(body))
                        chunk_ids.append((await CommandRelay(context, None)(workspace, chunk)).command)
        except InvalidFileError as error:
            raise ApiError(422, "bad_file", str(error)) from None
    if upload.dry_run:
        return ImportResult(**dict(dataset_reader.summary))
    accepted = await CommandRelay(context, None)(
        workspace,
        ImportTestCases(
            chunks=chunk_ids,
            dataset=upload.dataset,
            project=upload.project,
            replace=upload.replace,
            cluster_by=dataset_reader.summary.cluster_by,
        ),
    )
    return ImportResult(**dict(dataset_reader.summary), counts=accepted.result.counts)


@otlp_router.post("/v1/traces")
async def receive_spans(
    request: Request,
    context: ContextDependency,
    grant: GrantDependency,
    x_rematch_workspace: Annotated[Slug | None, Header()] = None,
) -> Response:
    """Receives live spans over OTLP/HTTP, as protobuf or JSON, and responds once they are stored."""
    body, is_protobuf = await request.body(), request.headers.get("content-type", "").startswith(_PROTOBUF)
    try:
        if request.headers.get("content-encoding") in ("gzip", "deflate"):
            body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_MESSAGE_BYTES + 1)
        if len(body) > MAX_MESSAGE_BYTES:
            raise build_too_large_error()
        batch = traces.parse_otlp_request(body, protobuf=is_protobuf)
        spans = [redact_model(span, context.otlp_redact) for span in batch.spans]
    except (ValueError, zlib.error) as error:
        raise ApiError(400, "invalid", f"The body is not an OTLP trace request: {error}") from None
    if spans:
        workspace = x_rematch_workspace or grant.workspace or DEFAULT_WORKSPACE
        await CommandRelay(context, None)(workspace, RecordSpans(spans=spans))
    response_body = traces.encode_otlp_response(batch.errors, protobuf=is_protobuf)
    return Response(response_body, media_type=_PROTOBUF if is_protobuf else "application/json")
