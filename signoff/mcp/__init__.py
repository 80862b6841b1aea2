"""The Model Context Protocol. Needs the `mcp` extra."""

from signoff.errors import missing_extra

try:
    from signoff.mcp.toolset import MCPServer
except ImportError as error:
    raise ImportError(f"{missing_extra('MCPServer', 'mcp')} ({error})") from None

__all__ = ["MCPServer"]
