"""For each line of input, has ipykernel work out 1+1, and prints the nanoseconds."""

import sys
import time
from typing import Any

from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel()
try:
    for _ in sys.stdin:
        messages: list[Any] = []
        start = time.perf_counter_ns()
        client.execute_interactive("1+1", output_hook=messages.append)
        took = time.perf_counter_ns() - start
        if not any(m["content"].get("data") == {"text/plain": "2"} for m in messages):
            sys.exit(f"no result in {messages}")
        print(took, flush=True)
finally:
    manager.shutdown_kernel(now=True)
