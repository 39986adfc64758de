"""Posts to one endpoint through the `openai` SDK's aiohttp client."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import httpx2
import openai

from helmray.errors import first_line
from helmray.models.api.backend import ApiModel
from helmray.models.api.credentials import Credentials
from helmray.models.api.faults import Overloaded, Transient, Unreachable

_CONNECT = {"timeout": {"connect": 8.0}}
_FOR_ANY_HOST = ("Accept", "Content-Type", "User-Agent")


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    # JSON, or else text.
    body: Any


class Connection:
    """The SDK's methods build the URL and headers anew for each request, which doubles its cost. Here it is once."""

    def __init__(self, model: ApiModel, credentials: Credentials) -> None:
        # A redirect would carry the headers to a host that the user did not name.
        self._http = openai.DefaultAioHttpClient(follow_redirects=False, limits=httpx2.Limits(max_connections=0))
        sdk = openai.AsyncOpenAI(api_key=credentials.key or "none", base_url=model.base_url, http_client=self._http)
        # The SDK also reads an organisation, a project and further headers from OPENAI_ variables.
        usual = {n: v for n, v in sdk.default_headers.items() if isinstance(v, str)}
        self._headers = httpx2.Headers({n: v for n, v in usual.items() if model.is_openai or n in _FOR_ANY_HOST})
        self._headers.update({"Accept-Encoding": "gzip"} | (sdk.auth_headers if credentials.key else {}))
        self._headers.update(credentials.headers)
        path = "chat/completions" if model.settings.api == "chat" else "completions"
        query = urlsplit(model.settings.base_url or "").query
        self._url = httpx2.URL(f"{model.base_url}/{path}{'?' if query else ''}{query}")

    async def post(self, body: Mapping[str, Any], seconds: float) -> Reply:
        # Given a stream, httpx works out no host and length, which aiohttp adds in any case.
        stream = httpx2.ByteStream(json.dumps(body).encode())
        request = httpx2.Request("POST", self._url, headers=self._headers, stream=stream, extensions=_CONNECT)
        request.read()
        try:
            async with asyncio.timeout(seconds):
                response = await self._http.send(request)
        except TimeoutError:
            raise Overloaded(f"no reply within {seconds:g} seconds", went_unanswered=True) from None
        except (httpx2.HTTPError, aiohttp.ClientError, OSError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                raise Unreachable(first_line(cause)) from None
            raise Transient(f"the connection broke ({first_line(cause)})", went_unanswered=True) from None
        headers = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in response.headers.raw}
        try:
            return Reply(response.status_code, headers, json.loads(response.content))
        except (ValueError, RecursionError):
            return Reply(response.status_code, headers, response.text)

    async def close(self) -> None:
        await self._http.aclose()
