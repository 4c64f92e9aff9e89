"""The server against a bare endpoint, its latency during refits, and its speed as the rows pile up.

It starts a PostgreSQL of its own, and all its traffic is on loopback.
"""

import asyncio
import contextlib
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import uuid
from functools import partial

import numpy as np
import pandas as pd
import sqlalchemy as sa
import uvloop
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse
from starlette.routing import Route

import probbandit as pb
from benchmarks.timing import header, row, seconds, shown
from probbandit.experiment import clock, schema
from probbandit.experiment.database import Database
from probbandit.experiment.records import BATCH_SIZE
from probbandit.server.processes import stand_aside
from probbandit.server.run import listening, run_workers
from tests import postgres
from tests.server.process import Server

ARMS, FEATURES = ["a", "b", "c", "d"], [f"x{at}" for at in range(20)]
DECIDE, NEVER = "/ofrep/v1/evaluate/flags/", 86_400
GENERATOR = np.random.default_rng(0)


def context_for(name):
    return (
        dict(zip(FEATURES, GENERATOR.normal(size=20).round(3).tolist(), strict=True))
        if name == "logistic"
        else {}
    )


def create(name, storage):
    """`conversion` with a window has 50,000 open rows, and `logistic` has learnt from as many."""
    if name == "logistic":
        bandit = pb.Bandit(pb.models.logistic(0.05), ARMS, features=FEATURES)
        past = pd.DataFrame(GENERATOR.normal(size=(50_000, 20)), columns=FEATURES)
        bandit.update_many(
            past.assign(arm=GENERATOR.choice(ARMS, 50_000), reward=GENERATOR.random(50_000) < 0.05)
        )
        experiment = pb.Experiment.create(name, bandit, window=None, storage=storage)
    else:
        bandit = pb.Bandit(pb.models.conversion(0.05, window="7D"), ARMS)
        experiment = pb.Experiment.create(name, bandit, window="7D", storage=storage)
        fill(experiment, 50_000, days=6, are_sealed=False)
    experiment.decide(context=context_for(name))
    experiment.refresh()
    return experiment


def fill(experiment, n_rows, days, are_sealed):
    """Straight into the tables, with keys in random order. One decision in 21 has converted."""
    records, start = experiment._records, clock.now() - days * clock.DAY - clock.DAY * are_sealed
    is_sqlite, step = records.database.name.startswith("sqlite"), days * clock.DAY // n_rows
    own, key = (
        (f"printf('%08x%024x', {records.id}, n)", "hex(randomblob(16))")
        if is_sqlite
        else (f"(lpad(to_hex({records.id}), 8, '0') || lpad(to_hex(n), 24, '0'))::uuid", "md5(n::text)")
    )
    counter = (
        f"WITH RECURSIVE counter(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counter WHERE n < {n_rows - 1})"
        if is_sqlite
        else f"WITH counter(n) AS (SELECT generate_series(0::bigint, {n_rows - 1}))"
    )
    time_of, batch = f"{start} + n * {step}", f"1 + n / {BATCH_SIZE}" if are_sealed else 0
    statements = [
        f"{counter} INSERT INTO probbandit_decisions SELECT {own}, {records.id}, {key}, n % 4, 0.25, NULL, "
        f"{time_of}, {time_of} + {records.clock.window}, {batch} FROM counter",
        f"{counter} INSERT INTO probbandit_rewards SELECT {own}, '', '1.0', {time_of} + n % 50, false "
        "FROM counter WHERE n % 21 = 0",
        f"UPDATE probbandit_experiments SET last_batch = {n_rows // BATCH_SIZE * are_sealed}",
    ]

    def work(connection):
        for index in schema.decisions.indexes:  # Sorting once is many times quicker.
            index.drop(connection)
        for statement in statements:
            connection.execute(sa.text(statement))
        for index in schema.decisions.indexes:
            index.create(connection)

    records.database.transaction(work)
    for statement in ["PRAGMA wal_checkpoint(TRUNCATE)"] if is_sqlite else ["VACUUM ANALYZE", "CHECKPOINT"]:
        records.database.write(lambda connection, own=statement: connection.exec_driver_sql(own).close())


# A bare endpoint


def bare_app(storage):
    """The same framework, server, threads and connections. Its table has no index but its primary key."""
    database, columns = Database(storage, may_create=True), [sa.Column("body", sa.Text)]
    table = sa.Table("bare", sa.MetaData(), sa.Column("id", sa.Integer, primary_key=True), *columns)
    database.write(partial(table.create, checkfirst=True))
    insert = table.insert().inline()

    async def add(request):
        key = (await request.json())["context"]["targetingKey"]
        await run_in_threadpool(database.write, lambda connection: connection.execute(insert, {"body": key}))
        return JSONResponse({"stored": True})

    routes = [Route(DECIDE + "{name}", add, methods=["POST"]), Route("/health", lambda _: JSONResponse({}))]
    return Starlette(routes=routes)


def bare_server(storage):
    server = Server(storage)
    server.command = [sys.executable, "-m", "benchmarks.server", str(server.port)]
    return server


# Load


def requests_for(name):
    contexts = itertools.cycle([context_for(name) for _ in range(10_000)])
    head = f"POST {DECIDE}{name} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    for context in contexts:
        body = json.dumps({"context": {"targetingKey": uuid.uuid4().hex, **context}})
        yield f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def latencies(server, requests, duration, rate=None):
    """Over 16 connections. At a `rate`, each is timed from when it was due, so that a stall hides nothing."""

    async def client(turn):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        while (due := start + next(turn) / rate if rate else time.perf_counter()) < start + duration:
            await asyncio.sleep(due - time.perf_counter())
            due = min(due, time.perf_counter())
            writer.write(next(requests))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
            assert head.startswith(b"HTTP/1.1 200"), body
            times.append(time.perf_counter() - due)
        writer.close()

    async def clients():
        await asyncio.gather(*map(client, [itertools.count()] * 16))

    times, start = [], time.perf_counter()
    uvloop.run(clients())
    return times


def keep_refitting(name, storage, is_on, is_busy):
    """As the server's own process for this does, but with no rest, and always with new rewards."""
    stand_aside()
    experiment = pb.Experiment.open(name, storage)
    while is_on.wait():
        with is_busy:
            made = [experiment.decide(context=context_for(name)) for _ in range(20)]
            experiment.reward_many({"decision_id": own.id, "reward": own is made[0]} for own in made)
            experiment._publisher.refresh()
        time.sleep(0.01)


def serving(database, name, storage):
    experiment, requests, spawn = (
        create(name, storage),
        requests_for(name),
        multiprocessing.get_context("spawn"),
    )
    is_on, is_busy, quiet, busy = spawn.Event(), spawn.Lock(), [], []
    (refitter := spawn.Process(target=keep_refitting, args=(name, storage, is_on, is_busy))).start()
    with (
        Server(storage, "--refresh", NEVER) as ours,
        bare_server(storage) as bare,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(refitter.kill)
        first = experiment._records.publication().version
        is_on.set()
        while experiment._records.publication().version < first + 4:  # Until every process has compiled.
            latencies(ours, requests, 1, rate=50)
        n_refits = 0
        for _ in range(3):
            first = experiment._records.publication().version
            is_on.set()
            busy += latencies(ours, requests, 5, rate=200)
            is_on.clear()
            with is_busy:
                n_refits += experiment._records.publication().version - first
            latencies(ours, requests, 3, rate=50)
            quiet += latencies(ours, requests, 5, rate=200)
        rates = [[len(latencies(each, requests, 2)) / 2 for each in (ours, bare)] for _ in range(5)]
    ratio, (own, other) = statistics.median(own / other for own, other in rates), np.median(rates, axis=0)
    calm, during = np.quantile(quiet, 0.99), np.quantile(busy, 0.99)
    row(
        database,
        f"`{name}`",
        f"{own:,.0f}",
        f"{other:,.0f}",
        f"{ratio:.0%}",
        shown(calm),
        shown(during),
        f"{during / calm:.1f}x",
        n_refits,
    )


# Many rows


def growth(database, new_storage, sizes=(1_000_000, 10_000_000)):
    experiments, rebuilds = [], []
    for size in sizes:
        bandit = pb.Bandit(pb.models.conversion(0.05), ARMS)
        experiments.append(
            own := pb.Experiment.create("growth", bandit, window="0.5s", storage=new_storage())
        )
        fill(own, size, days=28, are_sealed=True)
        rebuilds.append(seconds(own.refresh))
    os.sync()

    def a_round(experiment):
        keys = [uuid.uuid4().hex for _ in range(1000)]
        decisions = [seconds(partial(experiment.decide, key)) for key in keys]
        experiment.reward_many({"key": key, "reward": 1} for key in keys[-50:])
        time.sleep(0.5)
        return statistics.mean(decisions), seconds(experiment.refresh)

    times = np.median([list(map(a_round, experiments)) for _ in range(9)], axis=0)
    for size, own, rebuild in zip(sizes, times, rebuilds, strict=True):
        row(database, f"{size:,}", *map(shown, own), shown(rebuild))


def main(parts=("serving", "growth")):
    with tempfile.TemporaryDirectory() as folder, postgres.running(fsync=True) as server:
        storages = {
            "SQLite": lambda: f"sqlite:///{folder}/{uuid.uuid4().hex}.db",
            "PostgreSQL": server.new_database,
        }
        if "serving" in parts:
            header(
                "Database",
                "Model",
                "Decisions a second",
                "Bare inserts a second",
                "Ratio",
                "99th percentile",
                "During refits",
                "Ratio",
                "Refits",
            )
            for (database, new_storage), name in itertools.product(
                storages.items(), ["conversion", "logistic"]
            ):
                serving(database, name, new_storage())
            print()
        if "growth" in parts:
            header("Database", "Stored decisions", "A decision", "A refresh", "Learning from them all")
            for database, new_storage in storages.items():
                growth(database, new_storage)


if __name__ == "__main__":
    run_workers(
        partial(bare_app, os.environ["PROBBANDIT_STORAGE"]), listening("127.0.0.1", int(sys.argv[1])), 1
    )
