"""Alembic's entry point. `db/engine.py` hands it a connection that holds the lock."""

from alembic import context

from signoff.store.db.engine import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
