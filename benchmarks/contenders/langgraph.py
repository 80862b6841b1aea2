"""LangGraph with a SQLite checkpointer. It has no queue, so a socket carries prompt and answer."""

import asyncio
import sys
from contextlib import closing

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.job import INSTRUCTION, MODEL, MOST_TURNS, lookup


async def main(port: int, database: str) -> None:
    async with AsyncSqliteSaver.from_conn_string(database) as saver:
        streams = {"streaming": True} if "--stream" in sys.argv else {}
        model = ChatOpenAI(model=MODEL, use_responses_api=False, **streams)
        agent = create_agent(model, [lookup], system_prompt=INSTRUCTION, checkpointer=saver)

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(writer):
                if prompt := (await reader.read()).decode():
                    state = await agent.ainvoke(
                        {"messages": [{"role": "user", "content": prompt}]},
                        {"configurable": {"thread_id": prompt}, "recursion_limit": MOST_TURNS},
                        durability="sync",
                    )
                    writer.write(state["messages"][-1].content.encode())

        server = await asyncio.start_server(serve, "127.0.0.1", port, backlog=1024)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), sys.argv[2]))
