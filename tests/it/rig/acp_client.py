"""Drives `crab acp` with the protocol's own client: it accepts an edit, and then cancels a turn."""

import asyncio
import os
import sys
from typing import Any, cast

from acp import PROTOCOL_VERSION, Client, spawn_agent_process
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock


class Editor:
    def __init__(self) -> None:
        self.has_text = asyncio.Event()

    async def request_permission(self, **request: Any) -> RequestPermissionResponse:
        diff = request["tool_call"].content[0]
        print(f"asked: {diff.old_text!r} -> {diff.new_text!r}")
        option = next(it for it in request["options"] if it.kind == "allow_once")
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=option.option_id))

    async def session_update(self, **notification: Any) -> None:
        update = notification["update"]
        if update.session_update == "agent_message_chunk" and update.content.text.startswith("Slow"):
            self.has_text.set()


async def main(crab: str) -> None:
    editor = Editor()
    async with spawn_agent_process(cast(Client, editor), crab, "acp") as (agent, _):
        await agent.initialize(protocol_version=PROTOCOL_VERSION)
        session = (await agent.new_session(cwd=os.getcwd(), mcp_servers=[])).session_id
        print((await agent.prompt(session_id=session, prompt=[TextContentBlock(type="text", text="edit")])).stop_reason)
        turn = asyncio.create_task(agent.prompt(session_id=session, prompt=[TextContentBlock(type="text", text="go on")]))
        await editor.has_text.wait()
        await agent.cancel(session_id=session)
        print((await turn).stop_reason)


asyncio.run(asyncio.wait_for(main(sys.argv[1]), 60))
