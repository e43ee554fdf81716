-- When each child started reporting: a row for each time from which it, or a descendant, has an earlier first week.
CREATE VIEW child_starts AS
WITH first_reports AS (
    SELECT signal, parent, child, week_end, min(known_from) AS known_from
    FROM statements JOIN lineage USING (signal, location)
    WHERE value IS NOT NULL
    GROUP BY ALL
)

FROM first_reports
QUALIFY coalesce(known_from < min(known_from) OVER (
    PARTITION BY signal, child ORDER BY week_end ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
), true);
