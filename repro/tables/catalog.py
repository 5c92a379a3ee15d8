"""All tables, by the name that the command line takes."""

from repro.tables import bdig, ganet

TABLES = {table.id: table for table in (*bdig.TABLES, *ganet.TABLES)}
