"""Three real MCP clients behind one method, which returns whether a call failed and its text."""

import contextlib


def text_of(blocks):
    return blocks if isinstance(blocks, str) else " ".join(it.get("text", "") for it in blocks)


async def call_langchain_tool(tools, name, args):
    tool = next(tool for tool in tools if tool.name == name)
    reply = await tool.ainvoke({"type": "tool_call", "id": "1", "name": name, "args": args})
    return reply.status == "error", text_of(reply.content)


@contextlib.asynccontextmanager
async def official(command, env):
    from mcp import Client, StdioServerParameters

    server = StdioServerParameters(command=command[0], args=command[1:], env=env)
    async with Client(server) as client:

        async def call(name, args):
            result = await client.call_tool(name, args)
            return result.is_error, text_of([it.model_dump() for it in result.content])

        await client.list_tools()
        yield call


@contextlib.asynccontextmanager
async def langchain(command, env):
    from fastmcp.client.transports import StdioTransport
    from langchain.mcp import MCPAdapter

    transport = StdioTransport(command[0], command[1:], env=env, keep_alive=False)
    async with MCPAdapter(transport) as adapter:
        tools = await adapter.list_tools()
        yield lambda name, args: call_langchain_tool(tools, name, args)


@contextlib.asynccontextmanager
async def langchain_mcp_adapters(command, env):
    """It starts the server afresh for each call, and sends no cancellations."""
    from langchain_mcp_adapters.client import MultiServerMCPClient

    server = {"transport": "stdio", "command": command[0], "args": command[1:], "env": env}
    tools = await MultiServerMCPClient({"server": server}).get_tools()
    yield lambda name, args: call_langchain_tool(tools, name, args)
