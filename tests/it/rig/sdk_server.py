"""An MCP server made with the official Python SDK.

With `stdio` it serves there. With `modern` it serves over HTTP and refuses `initialize`, and with `oauth` it wants a
sign-in. Both of those print their address.
"""

import json
import secrets
import socket
import sys
import time
from typing import Annotated, Literal

import uvicorn
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken
from pydantic import BaseModel
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send


class Issuer(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    """Says yes to every sign-in. A refresh token is good for one use."""

    def __init__(self) -> None:
        self.clients: dict[str | None, Client] = {}
        self.codes: dict[str, AuthorizationCode] = {}
        self.access: dict[str, AccessToken] = {}
        self.refresh: dict[str, RefreshToken] = {}

    async def get_client(self, client_id: str) -> Client | None:
        return self.clients.get(client_id)

    async def register_client(self, client_info: Client) -> None:
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        code, fields = secrets.token_hex(), params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(code=code, scopes=[], expires_at=time.time() + 600, client_id=str(client.client_id), **fields)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client: Client, authorization_code: str) -> AuthorizationCode | None:
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client: Client, authorization_code: AuthorizationCode) -> OAuthToken:
        return self.issue(client)

    async def load_refresh_token(self, client: Client, refresh_token: str) -> RefreshToken | None:
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client: Client, refresh_token: RefreshToken, scopes: list[str]) -> OAuthToken:
        return self.issue(client)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access.get(token)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        self.access.pop(token.token, None)

    def issue(self, client: Client) -> OAuthToken:
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.access[access] = AccessToken(token=access, client_id=str(client.client_id), scopes=[], resource=url)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=str(client.client_id), scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


class Booking(BaseModel):
    guests: int
    room: Literal["front", "back"]
    wishes: str | None = None


def ask_for_booking() -> Elicit[Booking]:
    return Elicit("Which table?", Booking)


listener = socket.create_server(("127.0.0.1", 0))
origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
kind, url, issuer = sys.argv[1], f"{origin}/mcp", Issuer()
auth = AuthSettings.model_validate(
    {"issuer_url": origin, "resource_server_url": url, "client_registration_options": ClientRegistrationOptions(enabled=True)}
)
server = MCPServer("sdk", auth=auth, auth_server_provider=issuer) if kind == "oauth" else MCPServer("sdk", instructions="Book early.")


@server.tool()
def book(booking: Annotated[Booking, Resolve(ask_for_booking)]) -> str:
    return f"{booking.guests} in the {booking.room}"


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "grown", name="grown")
    await context.notify_tools_changed()
    return "growing"


@server.tool()
def expire() -> str:
    """Makes the access tokens worthless, and gives them away."""
    tokens = " ".join(issuer.access)
    issuer.access.clear()
    return f"expired {tokens}"


@server.prompt()
def greet(name: str, manner: str = "plainly") -> str:
    return f"Greet {name} {manner}."


@server.resource("menu://today")
def menu() -> str:
    return "Soup."


async def serve(scope: Scope, receive: Receive, send: Send) -> None:
    if kind == "modern" and scope["type"] == "http" and b"mcp-method" not in dict(scope["headers"]):
        request = json.loads((await receive())["body"] or "{}")
        refusal = {"jsonrpc": "2.0", "id": request.get("id"), "error": {"code": -32022, "message": "only 2026-07-28"}}
        return await JSONResponse(refusal, 400)(scope, receive, send)
    await app(scope, receive, send)


if kind == "stdio":
    server.run()
else:
    app = server.streamable_http_app()
    print(url, flush=True)
    uvicorn.Server(uvicorn.Config(serve, log_level="error")).run([listener])
