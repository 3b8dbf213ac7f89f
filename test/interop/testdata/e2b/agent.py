"""Runs an agent of the OpenAI Agents SDK in a sandbox from its E2B provider."""

import asyncio

from agents import RunConfig, Runner
from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File

agent = SandboxAgent(
    name="worker",
    model="gpt-5.5",
    default_manifest=Manifest(entries={"notes/task.txt": File(content=b"the task\n")}),
)
sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=E2BSandboxClientOptions(sandbox_type="e2b"))
result = asyncio.run(Runner.run(agent, "Do the task.", run_config=RunConfig(sandbox=sandbox, tracing_disabled=True)))
print(result.final_output)
