-- A GCS's database in format version 1. Every later release must open it, so never edit this.
PRAGMA application_id = 1413828181;
PRAGMA user_version = 1;
CREATE TABLE cluster (id INTEGER NOT NULL, last_node INTEGER NOT NULL);
CREATE TABLE nodes (id INTEGER PRIMARY KEY, info BLOB NOT NULL);
CREATE TABLE jobs (id INTEGER PRIMARY KEY, info BLOB NOT NULL);
CREATE TABLE names (space INTEGER, name BLOB, binding BLOB NOT NULL,
                    PRIMARY KEY (space, name)) WITHOUT ROWID;
INSERT INTO cluster VALUES (-2, 8);
-- Node 7 is alive, on the host "ada", and is the head. Node 8 is dead.
INSERT INTO nodes VALUES (7, x'080710013a036164614801'), (8, x'08081003');
-- Node 7's first job runs "sort".
INSERT INTO jobs VALUES (30064771073, x'0901000000070000001204736f7274');
-- The published name "weights" is object 5 of node 7's process 2, of type "i".
INSERT INTO names VALUES (1, x'77656967687473', x'09020000000700000010051a0169');
