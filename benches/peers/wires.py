"""The three wire protocols, seen from the server: read a request, check it, stream a reply."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


class Rejected(Exception):
    """A request that the real service answers with status 400."""


@dataclass
class Block:
    """One cacheable piece of a prompt, in the order the provider reads it."""

    text: str
    breakpoint: bool = False

    @property
    def tokens(self) -> int:
        return len(self.text.encode()) // 4 + 1


@dataclass
class Usage:
    """`prompt` is the total: it includes `cache_read` and `cache_write`."""

    prompt: int
    completion: int
    cache_read: int = 0
    cache_write: int = 0


def dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def pieces(text: str, size: int) -> Iterator[str]:
    return (text[at : at + size] for at in range(0, len(text), size))


def arguments(call: Json) -> str:
    """A string is sent as it stands, so a script can send broken JSON."""
    value = call.get("arguments", {})
    return value if isinstance(value, str) else dump(value)


def named(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {dump({'type': kind, **fields})}\n\n"


class Chat:
    """OpenAI Chat Completions."""

    name = "chat"
    explicit_cache = False

    def blocks(self, body: Json) -> list[Block]:
        return [Block(dump(part)) for part in [*(body.get("tools") or []), *body["messages"]]]

    def check(self, body: Json) -> None:
        waiting: set[str] = set()
        for message in body["messages"]:
            if message["role"] == "tool":
                if message.get("tool_call_id") not in waiting:
                    raise Rejected("a tool message answers no preceding tool call")
                waiting.remove(message["tool_call_id"])
                continue
            if waiting:
                break
            calls = message.get("tool_calls")
            if calls == []:
                raise Rejected("tool_calls is an empty array")
            if message["role"] == "assistant" and not calls and not message.get("content"):
                raise Rejected("an assistant message has neither content nor tool_calls")
            waiting = {call["id"] for call in calls or []}
            if len(waiting) != len(calls or []) or "" in waiting:
                raise Rejected("tool call ids are empty or repeated")
        if waiting:
            raise Rejected(f"tool calls without a tool message: {sorted(waiting)}")

    def overflow(self, prompt: int, window: int) -> Json:
        message = f"This model's maximum context length is {window} tokens. However, your messages resulted in {prompt} tokens."
        return self.error(message, "context_length_exceeded")

    def error(self, message: str, code: str | None = None) -> Json:
        return {"error": {"message": message, "type": "invalid_request_error", "code": code}}

    def stream(self, body: Json, reply: Json, usage: Usage, serial: int) -> Iterator[str]:
        head = {"id": f"chatcmpl-{serial}", "object": "chat.completion.chunk", "created": 0, "model": reply["model"]}

        def frame(delta: Json, finish: str | None = None) -> str:
            return f"data: {dump({**head, 'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n"

        yield frame({"role": "assistant", "content": ""})
        for piece in pieces(reply["reasoning"], reply["chunk"]):
            yield frame({"reasoning_content": piece})
        for piece in pieces(reply["text"], reply["chunk"]):
            yield frame({"content": piece})
        for index, call in enumerate(reply["tools"]):
            opening = {"id": f"call_{serial}_{index}", "type": "function", "function": {"name": call["name"], "arguments": ""}}
            yield frame({"tool_calls": [{"index": index, **opening}]})
            for piece in pieces(arguments(call), reply["chunk"]):
                yield frame({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        yield frame({}, "length" if reply.get("truncated") else "tool_calls" if reply["tools"] else "stop")
        if (body.get("stream_options") or {}).get("include_usage"):
            counts = {
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.completion,
                "total_tokens": usage.prompt + usage.completion,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            }
            yield f"data: {dump({**head, 'choices': [], 'usage': counts})}\n\n"
        yield "data: [DONE]\n\n"


class Anthropic:
    """Anthropic Messages."""

    name = "anthropic"
    explicit_cache = True

    @staticmethod
    def parts(content: Any) -> list[Json]:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content or []

    def blocks(self, body: Json) -> list[Block]:
        tagged = [("tool", tool) for tool in body.get("tools") or []]
        tagged += [("system", part) for part in self.parts(body.get("system"))]
        tagged += [(m["role"], part) for m in body["messages"] for part in self.parts(m["content"])]
        blocks = [
            Block(role + dump({k: v for k, v in part.items() if k != "cache_control"}), bool(part.get("cache_control")))
            for role, part in tagged
        ]
        if body.get("cache_control"):
            blocks[-1].breakpoint = True
        return blocks

    def check(self, body: Json) -> None:
        if "max_tokens" not in body:
            raise Rejected("max_tokens is required")
        if sum(block.breakpoint for block in self.blocks(body)) > 4:
            raise Rejected("at most 4 blocks may carry cache_control")
        lenient = "drop_block" in dump(body.get("thinking"))
        waiting: set[str] = set()
        for message, prefix in zip(body["messages"], self.prefixes(body)):
            parts = self.parts(message["content"])
            if not parts and message["role"] != "system":
                raise Rejected("a message has empty content")
            for part in parts:
                if part["type"] == "tool_result":
                    if part["tool_use_id"] not in waiting:
                        raise Rejected("a tool_result answers no tool_use of the previous message")
                    waiting.remove(part["tool_use_id"])
                elif waiting and message["role"] == "user":
                    raise Rejected(f"tool_use ids without a tool_result right after: {sorted(waiting)}")
                elif part["type"] == "text" and not part["text"].strip():
                    raise Rejected("a text block is blank")
                elif part["type"] == "thinking":
                    if not part["signature"].startswith(self.sign(part["thinking"], "")):
                        raise Rejected("a thinking block has an invalid signature")
                    if part["signature"] != self.sign(part["thinking"], prefix) and not lenient:
                        raise Rejected("a thinking block is bound to a different conversation")
                elif part["type"] == "tool_use":
                    if not re.fullmatch(r"[A-Za-z0-9_-]+", part["id"]) or not isinstance(part["input"], dict):
                        raise Rejected("a tool_use needs a plain id and an object as its input")
                    waiting.add(part["id"])
        if waiting:
            raise Rejected(f"tool_use ids without a tool_result right after: {sorted(waiting)}")

    def prefixes(self, body: Json) -> list[str]:
        """A digest of all that comes before each message, and last, of the whole prompt."""
        groups: list[Json] = [{"tools": body.get("tools"), "system": body.get("system"), "messages": []}]
        digest, found = hashlib.sha256(), []
        for group in groups + [{"messages": [message]} for message in body["messages"]]:
            digest.update("".join(block.text for block in self.blocks(group)).encode())
            found.append(digest.hexdigest()[:16])
        return found

    @staticmethod
    def sign(thinking: str, prefix: str) -> str:
        return f"signed{len(thinking)}x{prefix}"

    def overflow(self, prompt: int, window: int) -> Json:
        return self.error(f"prompt is too long: {prompt} tokens > {window} maximum")

    def error(self, message: str) -> Json:
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}

    def stream(self, body: Json, reply: Json, usage: Usage, serial: int) -> Iterator[str]:
        counts = {
            "input_tokens": usage.prompt - usage.cache_read - usage.cache_write,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
            "output_tokens": 1,
        }
        message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": reply["model"], "content": []}
        yield named("message_start", message={**message, "stop_reason": None, "stop_sequence": None, "usage": counts})
        content: list[tuple[Json, list[Json]]] = []
        size = reply["chunk"]
        if reply["reasoning"]:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(reply["reasoning"], size)]
            deltas.append({"type": "signature_delta", "signature": self.sign(reply["reasoning"], self.prefixes(body)[-1])})
            content.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if reply["text"]:
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(reply["text"], size)]
            content.append(({"type": "text", "text": ""}, deltas))
        for index, call in enumerate(reply["tools"]):
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(arguments(call), size)]
            content.append(({"type": "tool_use", "id": f"toolu_{serial}_{index}", "name": call["name"], "input": {}}, deltas))
        for index, (block, deltas) in enumerate(content):
            yield named("content_block_start", index=index, content_block=block)
            for delta in deltas:
                yield named("content_block_delta", index=index, delta=delta)
            yield named("content_block_stop", index=index)
        stop = "max_tokens" if reply.get("truncated") else "tool_use" if reply["tools"] else "end_turn"
        yield named("message_delta", delta={"stop_reason": stop, "stop_sequence": None}, usage={"output_tokens": usage.completion})
        yield named("message_stop")


class Responses:
    """OpenAI Responses, stateless."""

    name = "responses"
    explicit_cache = False

    def error(self, message: str, code: str | None = None) -> Json:
        return Chat().error(message, code)

    @staticmethod
    def items(body: Json) -> list[Json]:
        return [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]

    def blocks(self, body: Json) -> list[Block]:
        return [Block(dump(part)) for part in [*(body.get("tools") or []), body.get("instructions") or "", *self.items(body)]]

    def check(self, body: Json) -> None:
        def ids(kind: str) -> set[str]:
            return {item["call_id"] for item in self.items(body) if item.get("type") == kind}

        if unpaired := ids("function_call") ^ ids("function_call_output"):
            raise Rejected(f"function calls and outputs do not pair up: {sorted(unpaired)}")

    def overflow(self, prompt: int, window: int) -> Json:
        return self.error("Your input exceeds the context window of this model.", "context_length_exceeded")

    def stream(self, body: Json, reply: Json, usage: Usage, serial: int) -> Iterator[str]:
        for number, (kind, fields) in enumerate(self.events(reply, usage, serial)):
            yield named(f"response.{kind}", sequence_number=number, **fields)

    def events(self, reply: Json, usage: Usage, serial: int) -> Iterator[tuple[str, Json]]:
        response = {"id": f"resp_{serial}", "object": "response", "created_at": 0, "model": reply["model"], "output": []}
        yield "created", {"response": {**response, "status": "in_progress"}}
        output: list[Json] = []

        def item(start: Json, end: Json, steps: list[tuple[str, Json]]) -> Iterator[tuple[str, Json]]:
            at = {"output_index": len(output)}
            yield "output_item.added", {**at, "item": start}
            for kind, fields in steps:
                yield kind, {**at, "item_id": start["id"], **fields}
            output.append({**start, **end})
            yield "output_item.done", {**at, "item": output[-1]}

        size = reply["chunk"]
        if text := reply["reasoning"]:
            steps = [("reasoning_summary_part.added", {"summary_index": 0, "part": {"type": "summary_text", "text": ""}})]
            steps += [("reasoning_summary_text.delta", {"summary_index": 0, "delta": piece}) for piece in pieces(text, size)]
            end = {"summary": [{"type": "summary_text", "text": text}], "encrypted_content": f"sealed{serial}"}
            yield from item({"id": f"rs_{serial}", "type": "reasoning", "summary": []}, end, steps)
        if text := reply["text"]:
            part = {"type": "output_text", "text": text, "annotations": []}
            steps = [("content_part.added", {"content_index": 0, "part": {**part, "text": ""}})]
            steps += [("output_text.delta", {"content_index": 0, "delta": piece}) for piece in pieces(text, size)]
            steps += [("output_text.done", {"content_index": 0, "text": text}), ("content_part.done", {"content_index": 0, "part": part})]
            start = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "status": "in_progress", "content": []}
            yield from item(start, {"status": "completed", "content": [part]}, steps)
        for index, call in enumerate(reply["tools"]):
            steps = [("function_call_arguments.delta", {"delta": piece}) for piece in pieces(arguments(call), size)]
            steps += [("function_call_arguments.done", {"arguments": arguments(call)})]
            start = {"id": f"fc_{serial}_{index}", "type": "function_call", "call_id": f"call_{serial}_{index}", "name": call["name"], "arguments": ""}
            start |= {"namespace": call["namespace"]} if "namespace" in call else {}
            yield from item(start, {"status": "completed", "arguments": arguments(call)}, steps)
        counts = {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            "output_tokens": usage.completion,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.prompt + usage.completion,
        }
        status = "incomplete" if reply.get("truncated") else "completed"
        details = {"reason": "max_output_tokens"} if reply.get("truncated") else None
        yield status, {"response": {**response, "status": status, "incomplete_details": details, "output": output, "usage": counts}}


Wire = Chat | Anthropic | Responses
BY_PATH: dict[str, Wire] = {"/chat/completions": Chat(), "/messages": Anthropic(), "/responses": Responses()}
