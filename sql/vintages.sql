-- One row per cell and round at whose deadline the known value changed, or first had a release time.
-- Each step uses only earlier rows, so no row depends on a release after its round's deadline.
CREATE VIEW vintages AS
WITH first_rounds AS (
    SELECT known_from, calendar.reference_date AS round
    FROM (SELECT DISTINCT released FROM releases UNION SELECT season_ended FROM calendar) AS moments (known_from)
    ASOF JOIN calendar ON known_from <= deadline
),

best_of_round AS (
    SELECT
        signal,
        location,
        week_end,
        round,
        arg_max_null(released, standing) AS released,
        arg_max_null(value, standing) AS value,
        max(standing) AS standing
    FROM cell_values
    JOIN first_rounds USING (known_from)
    GROUP BY ALL
)

SELECT signal, location, week_end, round, released, value
FROM best_of_round
WINDOW earlier AS (
    PARTITION BY signal, location, week_end
    ORDER BY round
    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
)
QUALIFY coalesce(standing > max(standing) OVER earlier, true) AND (
    value IS DISTINCT FROM arg_max_null(value, standing) OVER earlier
    OR (value IS NOT NULL AND released IS NOT NULL AND max(released) OVER earlier IS NULL)
);
