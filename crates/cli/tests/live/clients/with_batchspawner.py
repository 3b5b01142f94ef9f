"""Drives the spawner as the hub does. The server is a stand-in that reports its port."""

import asyncio
import os
from pathlib import Path
from types import SimpleNamespace

from batchspawner import SlurmSpawner
from jupyterhub.objects import Hub


async def main():
    Path("server").write_text("#!/bin/sh\necho $SLURMD_NODENAME > started\nexec sleep 600\n")
    Path("server").chmod(0o755)
    user = SimpleNamespace(name=os.environ["USER"], escaped_name="me", url="/user/me/", id=1, state={})
    spawner = SlurmSpawner(hub=Hub(), user=user)
    spawner._deprecated_db_session = SimpleNamespace(commit=lambda: None)
    spawner.exec_prefix = ""
    spawner.env_keep = ["PATH", "EBBTIDE_STATE"]
    spawner.batchspawner_singleuser_cmd = os.path.abspath("server")
    spawner.req_homedir = os.getcwd()
    spawner.req_nprocs = "2"
    spawner.req_memory = "1G"
    spawner.req_runtime = "10"
    spawner.mock_port = 1234
    host, _ = await spawner.start()
    while not Path("started").exists():
        await asyncio.sleep(0.05)
    print(host, "runs" if await spawner.poll() is None else "has gone")
    await spawner.stop()
    print("runs" if await spawner.poll() is None else "ended")


asyncio.run(main())
