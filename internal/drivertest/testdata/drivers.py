"""Prints 200 reads of a row, changes it on another connection, and prints one more read."""

import asyncio
import sys

READS = 200
READ = "SELECT caption FROM items WHERE id = %s"
WRITE = "UPDATE items SET caption = %s WHERE id = %s"


def exercise(read, write):
    for _ in range(READS):
        print(read())
    write()
    print(read())


def dbapi(connect, end_transaction):
    reader, writer = connect(""), connect("")

    def read():
        with reader.cursor() as cursor:
            cursor.execute(READ, (1,))
            (caption,) = cursor.fetchone()
        if end_transaction:
            reader.commit()
        return caption

    def write():
        writer.cursor().execute(WRITE, ("after", 1))
        writer.commit()

    exercise(read, write)
    reader.commit()  # Postgres counts a statement only once its portal is closed.


def with_psycopg2(end_transaction=True):
    import psycopg2

    dbapi(psycopg2.connect, end_transaction)


def with_psycopg3(end_transaction=True):
    import psycopg

    dbapi(psycopg.connect, end_transaction)


def with_asyncpg(pooled):
    import asyncpg

    async def connect():
        return await (asyncpg.create_pool() if pooled else asyncpg.connect())

    run = asyncio.new_event_loop().run_until_complete
    reader, writer = run(connect()), run(asyncpg.connect())
    exercise(
        lambda: run(reader.fetchval(READ % "$1", 1)),
        lambda: run(writer.execute(WRITE % ("$1", "$2"), "after", 1)),
    )


def with_sqlalchemy():
    from sqlalchemy import Column, Integer, Text, create_engine
    from sqlalchemy.orm import Session, declarative_base

    class Item(declarative_base()):
        __tablename__ = "items"
        id = Column(Integer, primary_key=True)
        caption = Column(Text)

    reader, writer = create_engine("postgresql://"), create_engine("postgresql://")

    def read():
        with Session(reader) as session:
            return session.get(Item, 1).caption

    def write():
        with Session(writer) as session, session.begin():
            session.get(Item, 1).caption = "after"

    exercise(read, write)


{
    "psycopg2": with_psycopg2,
    "psycopg2-one-transaction": lambda: with_psycopg2(end_transaction=False),
    "psycopg3": with_psycopg3,
    "psycopg3-one-transaction": lambda: with_psycopg3(end_transaction=False),
    "asyncpg": lambda: with_asyncpg(pooled=False),
    "asyncpg-pool": lambda: with_asyncpg(pooled=True),
    "sqlalchemy": with_sqlalchemy,
}[sys.argv[1]]()
