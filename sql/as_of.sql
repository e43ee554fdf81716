-- The data as known at a timestamp. Withdrawn values are omitted.
-- A macro resolves names in the catalog of its caller, so this one states its own, `memory`.
CREATE MACRO as_of(query_time) AS TABLE
SELECT signal, location, week_end, arg_max_null(value, standing) AS value
FROM memory.cell_values
WHERE known_from <= memory.require_visible(query_time::TIMESTAMPTZ)
GROUP BY ALL
HAVING arg_max_null(value, standing) IS NOT NULL;

-- The final value of each cell, from any source.
CREATE VIEW latest AS FROM as_of('infinity');

-- `latest` without the aggregates of parents, which are slow to compute.
CREATE VIEW stored_latest AS
SELECT signal, location, week_end, arg_max_null(value, standing) AS value
FROM statements
GROUP BY ALL
HAVING arg_max_null(value, standing) IS NOT NULL;

-- The latest value released by the hubs. It is the scoring `truth` of a domain that has a hub.
CREATE VIEW hub_truth AS
SELECT signal, location, week_end, arg_max_null(value, standing) AS value
FROM statements
WHERE kind IN ('hub table', 'hub commit')
GROUP BY ALL
HAVING arg_max_null(value, standing) IS NOT NULL;
