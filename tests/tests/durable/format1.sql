-- The tables of format 1, as release 0.1 made them.
CREATE TABLE seawall_schema (version BIGINT NOT NULL);
INSERT INTO seawall_schema VALUES (1);

CREATE TABLE seawall_ledger (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    label TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    state TEXT NOT NULL,
    owner BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    lease_until BIGINT NOT NULL,
    retain_until BIGINT NOT NULL,
    result {bytes}
);
CREATE INDEX seawall_ledger_expiry ON seawall_ledger (retain_until);

CREATE TABLE seawall_outbox (
    id TEXT PRIMARY KEY,
    queue TEXT NOT NULL,
    key TEXT NOT NULL,
    state TEXT NOT NULL,
    is_repeatable BOOLEAN NOT NULL,
    deliveries BIGINT NOT NULL,
    cause TEXT NOT NULL,
    owner BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    due_at BIGINT,
    payload {bytes} NOT NULL
);
CREATE INDEX seawall_outbox_due ON seawall_outbox (queue, due_at);
CREATE TABLE seawall_queues (queue TEXT PRIMARY KEY, letters BIGINT NOT NULL);
