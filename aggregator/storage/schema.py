"""The SQLite form of a recording, and of a job's journal. See docs/reference/formats.md."""

from aggregator.storage.sqlite import Format

CURABLE = 0
"""The `status` of a `no_vote` that other settings may cure. A true abstention has none."""
UNSURE = 1
"""The `status` of a local model's answer that stands only because no provider may see the item."""
LAST_OF_VERSION_1 = "last outcome of version 1"
ANSWERED = "(vote IS NOT NULL OR vector IS NOT NULL)"
HOLDER = "coalesce(same_as, items.id)"
"""The id under which an item's outcomes stand. In a journal, equal items share theirs."""
INTERRUPTED = "interrupted"
"""Stands as a failure from when a call leaves until its outcome is known."""
ABSTAINED = f"(failure = 'no_vote' AND status IS NOT {CURABLE})"
TRUTH_COLUMN, LABELS_COLUMN = "truth column", "labels column"
TAUGHT, REVIEW, OFFERED = "teach", "review", "offered"
"""A label's `source`. An item that was only offered for review has no class yet."""
TAKEN_BACK = "taken back"
SKIPPED_AT_RANDOM = f"(class IS NULL AND chosen_at_random AND source = '{REVIEW}')"

_QUESTION = "question INTEGER NOT NULL DEFAULT 0"
_CACHED = "cached INTEGER NOT NULL DEFAULT 0"
_NEW_IN_VERSION_2 = [
    "CREATE TABLE questions (id INTEGER PRIMARY KEY, name TEXT UNIQUE)",
    "INSERT INTO questions VALUES (0, NULL)",
    f"""CREATE TABLE classes (
        position INTEGER PRIMARY KEY, name TEXT NOT NULL, {_QUESTION},
        added_after INTEGER NOT NULL DEFAULT 0, merged_into INTEGER, UNIQUE (question, name)
    )""",
    f"""CREATE TABLE truths (
        ticket TEXT NOT NULL, class INTEGER, chosen_at_random INTEGER NOT NULL, {_QUESTION},
        source TEXT, time REAL, PRIMARY KEY (ticket, question)
    )""",
]
_SENT, _SAME_AS = "sent INTEGER NOT NULL DEFAULT 1", "same_as INTEGER"
_NEW_IN_VERSION_3 = [
    """CREATE TABLE providers (
        id INTEGER PRIMARY KEY, name TEXT UNIQUE, covers BLOB, family TEXT, price REAL,
        version TEXT, former_name TEXT
    )""",
    "CREATE TABLE written (digest BLOB PRIMARY KEY, kind TEXT NOT NULL)",
    "ALTER TABLE truths ADD COLUMN taken_back REAL",
]
FORMAT = Format(
    "recording",
    application_id=b"SmeR",
    statements=[
        f"""CREATE TABLE items (
            id INTEGER PRIMARY KEY, ticket TEXT NOT NULL UNIQUE, given_id, position INTEGER,
            fingerprint BLOB, selective INTEGER NOT NULL DEFAULT 0, {_SAME_AS}
        )""",
        f"""CREATE TABLE outcomes (
            id INTEGER PRIMARY KEY, item INTEGER NOT NULL, provider INTEGER NOT NULL,
            vote INTEGER, vector BLOB, failure TEXT, status INTEGER,
            seconds REAL, cost REAL, time REAL, {_CACHED}, {_SENT}
        )""",
        "CREATE INDEX outcomes_by_item ON outcomes (item)",
        *_NEW_IN_VERSION_2,
        *_NEW_IN_VERSION_3,
        "INSERT INTO properties VALUES ('created', 0 + strftime('%s'))",
    ],
    upgrades=[
        [
            "PRAGMA legacy_alter_table = ON",  # References must go on naming the new tables.
            "ALTER TABLE classes RENAME TO old_classes",
            "ALTER TABLE truths RENAME TO old_truths",
            *_NEW_IN_VERSION_2,
            "INSERT INTO classes (position, name) SELECT position, name FROM old_classes",
            f"""INSERT INTO truths (ticket, class, chosen_at_random, source)
                SELECT ticket, class, chosen_at_random,
                    CASE WHEN position IS NOT NULL THEN '{TRUTH_COLUMN}' END
                FROM old_truths LEFT JOIN items USING (ticket) ORDER BY old_truths.rowid""",
            "DROP TABLE old_classes",
            "DROP TABLE old_truths",
            f"ALTER TABLE outcomes ADD COLUMN {_CACHED}",
            f"UPDATE outcomes SET cached = 1 WHERE {ANSWERED} AND seconds IS NULL",
            f"INSERT INTO properties SELECT '{LAST_OF_VERSION_1}', max(id) FROM outcomes",
        ],
        [
            "PRAGMA legacy_alter_table = ON",
            "ALTER TABLE providers RENAME TO old_providers",
            *_NEW_IN_VERSION_3,
            """INSERT INTO providers (id, name, covers, family, price)
                SELECT id, name, covers, family, price FROM old_providers""",
            "DROP TABLE old_providers",
            f"ALTER TABLE items ADD COLUMN {_SAME_AS}",
            f"ALTER TABLE outcomes ADD COLUMN {_SENT}",
            f"UPDATE outcomes SET sent = 0 WHERE failure IS NULL AND NOT {ANSWERED}",
        ],
    ],
)
