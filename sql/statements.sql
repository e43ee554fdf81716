-- Precedence of releases. Of a cell's rows known at a timestamp, the one with the highest `standing` is used.
--
-- * A later release outranks an earlier one. Ties are broken by `kind`.
-- * An undated value is known from the end of its season, and ranks below every dated value.
--   Among undated values, the table with the latest newest week (`edition`) ranks highest, then the later ingest.
-- * An undated revision is an undated value that is known no earlier than its ingest time (`released`).
-- * A download is known from its download time, but may contain outdated values. From 7 days after its
--   newest week (`edition`), its rank grows at 1/1000 of the rate, so it cannot override newer releases.
CREATE VIEW statements AS
WITH clocks AS (
    SELECT
        *,
        released IS NULL OR kind = 'undated revision' AS is_undated,
        epoch_us(released) AS release_us,
        epoch_us((edition + 7)::TIMESTAMP) AS stale_us
    FROM releases
)

SELECT
    signal,
    location,
    week_end,
    released,
    value,
    source,
    kind,
    if(is_undated, greatest(released, season_ended), released) AS known_from,
    8 * CASE
        WHEN is_undated THEN (edition - DATE '2100-01-01') * 10_000_000_000_000 + coalesce(release_us // 1000, 0)
        WHEN release_us > stale_us THEN stale_us + (release_us - stale_us) // 1000
        ELSE release_us
    END + CASE kind
        WHEN 'hub table' THEN 4
        WHEN 'hub commit' THEN 3
        WHEN 'table' THEN 2
        WHEN 'snapshot' THEN 2
        WHEN 'download' THEN 1
        WHEN 'delphi' THEN 0
        WHEN 'undated revision' THEN 0
    END AS standing
FROM clocks
JOIN calendar USING (week_end);
