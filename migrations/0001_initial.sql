-- One schema for SQLite and PostgreSQL. Times are seconds since 1970.

-- One row. Every write checks `epoch`, so a coordinator that has been replaced can change nothing.
CREATE TABLE coordinator (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    epoch BIGINT NOT NULL,
    next_attempt BIGINT NOT NULL,
    -- The store that goes with this database; empty for the one in the state folder.
    store TEXT NOT NULL
);

CREATE TABLE runs (
    id BIGINT PRIMARY KEY,
    study TEXT NOT NULL,
    state TEXT NOT NULL,
    -- Messages of cohortex.proto: Submission, RunStatus, and the Content of the run's record.
    submission BYTEA NOT NULL,
    status BYTEA NOT NULL,
    record BYTEA
);

CREATE TABLE workers (
    id BIGINT PRIMARY KEY,
    host TEXT NOT NULL,
    processor TEXT NOT NULL,
    slurm_job TEXT NOT NULL,
    version TEXT NOT NULL,
    -- 1 if it lives in the coordinator's process.
    embedded BIGINT NOT NULL,
    joined DOUBLE PRECISION NOT NULL
);

-- Attempts under way. One that ends moves to `attempts` under the same id.
CREATE TABLE leases (
    id BIGINT PRIMARY KEY,
    task_key BYTEA NOT NULL,
    run BIGINT NOT NULL,
    step TEXT NOT NULL,
    op TEXT NOT NULL,
    about TEXT NOT NULL,
    worker BIGINT NOT NULL,
    started DOUBLE PRECISION NOT NULL,
    cores BIGINT NOT NULL,
    memory BIGINT NOT NULL,
    gpus BIGINT NOT NULL
);

CREATE TABLE attempts (
    id BIGINT PRIMARY KEY,
    task_key BYTEA NOT NULL,
    run BIGINT NOT NULL,
    step TEXT NOT NULL,
    op TEXT NOT NULL,
    about TEXT NOT NULL,
    worker BIGINT NOT NULL,
    started DOUBLE PRECISION NOT NULL,
    seconds DOUBLE PRECISION NOT NULL,
    cpu_seconds DOUBLE PRECISION NOT NULL,
    peak_memory BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    -- A Product of cohortex.proto if the task succeeded, else the message in UTF-8.
    result BYTEA NOT NULL
);

-- A task is committed at most once.
CREATE UNIQUE INDEX commits ON attempts (task_key) WHERE outcome = 'committed';
CREATE INDEX setbacks_by_task ON attempts (task_key) WHERE outcome <> 'committed';
CREATE INDEX setbacks_by_run ON attempts (run) WHERE outcome <> 'committed';

-- What each committed attempt stored: a damaged blob revokes it, and gc spares the rest.
CREATE TABLE attempt_blobs (
    digest BYTEA NOT NULL,
    attempt BIGINT NOT NULL,
    size BIGINT NOT NULL,
    PRIMARY KEY (digest, attempt)
);
