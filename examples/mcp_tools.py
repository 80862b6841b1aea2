"""Git tools from an MCP server: reading is free, and the one that writes needs approval.

pip install mcp-server-git
cd YOUR_REPOSITORY && git add SOME_FILE
PYTHONPATH=SIGNOFF/examples signoff worker mcp_tools:committer
signoff run --agent committer "Commit what is staged"
"""

import sys
from pathlib import Path

from signoff import Agent, Approval
from signoff.mcp import MCPServer

repository = Path.cwd()

git = MCPServer(
    [sys.executable, "-m", "mcp_server_git", "--repository", repository],
    only=["git_status", "git_diff_staged", "git_log", "git_commit"],
    trust_hints=True,  # Its read-only tools say so, and may be retried.
    approval={"git_commit": Approval(summary="Commit the staged changes: {message}")},
)

committer = Agent(
    name="committer",
    instruction=f"You look after the repository at {repository}. Read a diff before you commit it.",
    tools=[git],
)
