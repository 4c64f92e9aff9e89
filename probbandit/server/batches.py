"""Answering the requests that arrive together in one go, so that they share a thread's turn and a commit."""

import asyncio
from collections.abc import Callable, Sequence

from starlette.concurrency import run_in_threadpool

_MOST_AT_ONCE = 200


class Batches[Question, Answer]:
    """No request waits for others to come. A batch is those that came while the last was being answered."""

    def __init__(self, answer: Callable[[str, list[Question]], Sequence[Answer | Exception]]) -> None:
        self._answer = answer
        self._waiting: dict[str, list[tuple[Question, asyncio.Future[Answer | Exception]]]] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def ask(self, name: str, question: Question) -> Answer:
        future: asyncio.Future[Answer | Exception] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(name, []).append((question, future))
        if name not in self._tasks:
            self._tasks[name] = asyncio.create_task(self._drain(name))
        if isinstance(answer := await asyncio.shield(future), Exception):
            raise answer
        return answer

    async def _drain(self, name: str) -> None:
        waiting = self._waiting[name]
        while batch := waiting[:_MOST_AT_ONCE]:
            try:
                answers = await run_in_threadpool(self._answer, name, [question for question, _ in batch])
            except Exception as error:  # Those behind it would only wait as long again for the same failure.
                batch = waiting[:]
                answers = [error] * len(batch)
            del waiting[: len(batch)]
            for (_, future), answer in zip(batch, answers, strict=True):
                future.set_result(answer)
        del self._waiting[name], self._tasks[name]
