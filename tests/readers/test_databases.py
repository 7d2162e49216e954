import datetime
import gzip

from tests.support.data_files import database_of, parquet_of
from tests.support.searching import places, search

ADDRESS = "zoe.mueller@example.org"


def test_a_hit_names_its_table_row_and_column():
    rows = [f"Person {number}" for number in range(20_000)]
    rows[12_345] = ADDRESS
    assert places(database_of(rows), ADDRESS) == ["the column note of row 12346 of the table people in f"]


def test_a_number_is_read_as_people_write_it():
    assert len(places(database_of([491705550123, 4711.0]), "491705550123", "4711")) == 2


def test_a_value_is_found_across_two_pages():
    databases = [database_of(["x" * length + f" {ADDRESS} " + "y" * (1500 - length)]) for length in range(0, 600, 10)]
    split = next(database for database in databases if ADDRESS.encode() not in database)
    assert places(split, ADDRESS) == ["the column note of row 1 of the table people in f"]


def test_a_deleted_row_is_found():
    database = database_of(["Somebody", f"Write to {ADDRESS} soon"], "DELETE FROM people WHERE id = 1")
    assert places(database, ADDRESS) == ["a deleted row or another part of the database in f"]


def test_a_file_in_a_row_is_read_or_listed():
    [hit], [gap] = search(database_of([gzip.compress(ADDRESS.encode()), bytes(100), bytes(16)]), ADDRESS)
    assert hit.where == "the column note of row 1 of the table people in f"
    assert gap.where == "the column note of row 2 of the table people in f"


def test_views_are_not_run_and_odd_tables_are_read():
    endless = "CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT * FROM n"
    odd = 'CREATE TABLE "a ""b" (c PRIMARY KEY) WITHOUT ROWID'
    full_text = "CREATE VIRTUAL TABLE words USING fts5(d)"
    database = database_of([], endless, full_text, odd, f'INSERT INTO "a ""b" VALUES (\'{ADDRESS}\')')
    assert places(database, ADDRESS) == ['the column c of row 1 of the table a "b in f']


def test_parquet_is_read_with_nested_columns_and_times():
    now = datetime.datetime.now(datetime.UTC)
    content = parquet_of(at=[now, now], phone=[None, 491705550123], mail=[{"all": []}, {"all": [ADDRESS]}])
    assert places(content, "491705550123", ADDRESS) == [
        "the column phone of row 2 in f",
        "the column mail of row 2 in f",
    ]
