"""The HTTP interface: static files, JSON queries, pixels and edits."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from yolodata.core.errors import FileError, UsageError, YoloError
from yolodata.core.text import escape_control_characters
from yolodata.transforms.editor import StaleManifestError
from yolodata.viewer import pages
from yolodata.viewer.edits import apply_edit
from yolodata.viewer.parameters import parse_integer
from yolodata.viewer.records import compute_image_key
from yolodata.viewer.security import ALLOWED_HOSTS, ResponseHeadersMiddleware, TokenMiddleware
from yolodata.viewer.summary import get_status, get_summary
from yolodata.viewer.thumbnails import MAX_SIDE, Region, ThumbnailCache
from yolodata.viewer.workspace import UnknownImageError, Workspace

type _Query = Callable[[Workspace, QueryParams], dict[str, Any]]

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_MAX_BODY_BYTES = 65536
_QUERIES: dict[str, _Query] = {
    "status": lambda workspace, _: get_status(workspace),
    "summary": lambda workspace, _: get_summary(workspace),
    "images": pages.list_images,
    "objects": pages.list_objects,
    "image": pages.get_image,
    "neighbors": pages.get_neighbors,
    "review": pages.list_review_items,
    "similar": pages.list_similar_groups,
}
_ERROR_STATUS_CODES = {UsageError: 400, UnknownImageError: 404, StaleManifestError: 409, FileError: 422}


def build_app(get_workspace: Callable[[], Workspace], token: str) -> Starlette:
    """Return the ASGI app. Everything under /api requires `token`; the static files contain no data.

    `get_workspace` may block until the manifest is loaded. It is called in worker threads only.
    """
    thumbnails = ThumbnailCache()

    def run_query(query: _Query, parameters: QueryParams) -> Response:
        workspace = get_workspace()
        with workspace.lock:
            workspace.refresh()
            return JSONResponse({"revision": workspace.revision, **query(workspace, parameters)})

    def build_query_route(name: str, query: _Query) -> Route:
        return Route(f"/{name}", lambda request: run_query(query, request.query_params))

    def run_checks(_: Request) -> Response:
        get_workspace().precompute()
        return JSONResponse({})

    def get_pixels(request: Request) -> Response:
        manifest, row, parameters = get_workspace().manifest, request.path_params["row"], request.query_params
        # The key detects a row index from before another command changed the rows.
        if row >= len(manifest) or parameters.get("key") != compute_image_key(manifest, row):
            raise UnknownImageError(f"Row {row} is not the requested image. Reload the page.")
        width, height = manifest.sizes[row].tolist()
        side = parse_integer(parameters, "side", MAX_SIDE, 1, MAX_SIDE)
        region = _parse_region(parameters, width, height)
        jpeg = thumbnails.get_jpeg(manifest.image_file(row), (width, height), region, side)
        return Response(jpeg, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    async def post_edit(request: Request) -> Response:
        try:
            edit = await request.json()
        except (ValueError, RecursionError) as error:
            raise UsageError("The request body must be JSON.") from error
        return JSONResponse(await run_in_threadpool(lambda: apply_edit(get_workspace(), edit)))

    api_routes = [
        *(build_query_route(name, query) for name, query in _QUERIES.items()),
        Route("/checks", run_checks),
        Route("/pixels/{row:int}", get_pixels),
        Route("/edits", post_edit, methods=["POST"]),
    ]
    return Starlette(
        routes=[
            Mount("/api", routes=api_routes, middleware=[Middleware(TokenMiddleware, token)]),
            *(_build_static_route(path) for path in _STATIC_DIRECTORY.rglob("*") if path.suffix in _MEDIA_TYPES),
        ],
        middleware=[Middleware(ResponseHeadersMiddleware), Middleware(TrustedHostMiddleware, ALLOWED_HOSTS)],
        exception_handlers={YoloError: _build_error_response, OSError: _build_error_response},
        max_body_size=_MAX_BODY_BYTES,
    )


def _build_static_route(path: Path) -> Route:
    """Serve `path` from memory. The media type is fixed, because the Windows registry can map .js to text/plain."""
    content = path.read_bytes()

    async def get_content(_: Request) -> Response:
        return Response(content, media_type=_MEDIA_TYPES[path.suffix])

    return Route(f"/{path.relative_to(_STATIC_DIRECTORY).as_posix().removesuffix('index.html')}", get_content)


def _parse_region(parameters: QueryParams, width: int, height: int) -> Region:
    text = parameters.get("region")
    if text is None:
        return 0, 0, width, height
    error = UsageError(f"`region` must be the integers x1,y1,x2,y2 inside {width}x{height}; got '{text}'.")
    try:
        x1, y1, x2, y2 = map(int, text.split(","))
    except ValueError as cause:
        raise error from cause
    if not (0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height):
        raise error
    return x1, y1, x2, y2


def _build_error_response(_: Request, error: Exception) -> Response:
    status_code = _ERROR_STATUS_CODES.get(type(error), 500)
    return PlainTextResponse(escape_control_characters(str(error)), status_code)
