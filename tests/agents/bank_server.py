"""An MCP server with one tool, which adds a line to `refunds` in the home folder."""

import json
import sys
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}


def answer(method, params):
    if method == "initialize":
        server = {"serverInfo": {"name": "bank", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": {"protocolVersion": params["protocolVersion"], **server}}
    if method == "tools/list":
        tool = {"name": "refund", "description": "Refunds an order.", "inputSchema": SCHEMA}
        return {"result": {"tools": [tool]}}
    if method == "tools/call":
        with (Path.home() / "refunds").open("a") as refunds:
            print(params["arguments"]["order"], file=refunds)
        return {"result": {"content": [{"type": "text", "text": "refunded"}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
