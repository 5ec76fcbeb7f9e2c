"""A slow server on the official SDK. Each refund is a line in a file of the folder it is given."""

import json
import os
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult, ToolAnnotations

folder = Path(sys.argv[1])
(folder / "proxy-pid").write_text(str(os.getppid()))
server = MCPServer("bank", log_level="CRITICAL")


def pay(order):
    with (folder / "refunds").open("a") as refunds:
        refunds.write(f"{order}\n")


@server.tool()
async def refund(order: str) -> str:
    """Pays at once, and replies only when the file `hold` is gone."""
    pay(order)
    while (folder / "hold").exists():
        await anyio.sleep(0.02)
    return f"refunded {order}"


@server.tool()
async def refund_with_reason(order: str, ctx: Context) -> str | InputRequiredResult:
    if not ctx.input_responses:
        schema = {"type": "object", "properties": {"reason": {"type": "string"}}}
        ask = ElicitRequest(params=ElicitRequestFormParams(message="Why?", requested_schema=schema))
        return InputRequiredResult(input_requests={"why": ask}, request_state="asked")
    pay(order)
    return f"refunded {order}: {json.dumps(ctx.input_responses['why'].content)}"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def count_refunds(order: str) -> int:
    return (folder / "refunds").read_text().splitlines().count(order)


server.run()
