-- The values of the parents that are `height` levels above their farthest descendant. This is a template, whose
-- `lower_rows` are the stored rows and the aggregates of smaller heights.
--
-- * `families` links each child to its parent. Counts are summed; other units are averaged by population.
-- * A week has a value once every child that has started reporting by that week has one, and a `weight`.
-- * A parent is aggregated only until its own first row of the signal is known.
-- * Sums are integers, in units of 1e-9, so they do not depend on the order of rows.
CREATE VIEW aggregates_{height} AS
WITH own_starts AS (
    SELECT signal, location AS parent, min(known_from) AS own_start
    FROM statements SEMI JOIN (SELECT parent AS location FROM families) USING (location)
    GROUP BY ALL
),

-- The rows that were their cell's value at some time.
reports AS (
    SELECT
        signal, parent, location, week_end, known_from, standing, released, is_sum, weight,
        round(coalesce(value, 0) * 1e9)::BIGINT AS amount,
        (value * weight IS NOT NULL)::INTEGER AS is_reported
    FROM ({lower_rows})
    JOIN families USING (signal, location)
    LEFT JOIN own_starts USING (signal, parent)
    WHERE height = {height} AND known_from < coalesce(own_start, 'infinity')
    QUALIFY standing = max(standing) OVER (
        PARTITION BY signal, location, week_end ORDER BY known_from, standing ROWS UNBOUNDED PRECEDING
    )
),

changes AS (
    SELECT
        signal, parent, week_end, known_from, released, is_sum, weight,
        amount - lag(amount, 1, 0) OVER cell AS amount,
        is_reported - lag(is_reported, 1, 0) OVER cell AS is_reported
    FROM reports
    WINDOW cell AS (PARTITION BY signal, location, week_end ORDER BY known_from, standing)
),

totals AS (
    SELECT
        signal, parent, week_end, known_from, is_sum,
        max(max(released)) OVER earlier AS released,
        sum(sum(amount::HUGEINT * weight)) OVER earlier AS amount,
        sum(sum(is_reported * weight)) OVER earlier AS reported_weight,
        sum(sum(is_reported)) OVER earlier AS reported_count
    FROM changes
    GROUP BY signal, parent, week_end, known_from, is_sum
    WINDOW earlier AS (PARTITION BY signal, parent, week_end ORDER BY known_from ROWS UNBOUNDED PRECEDING)
)

SELECT
    totals.signal,
    totals.parent AS location,
    totals.week_end,
    released,
    if(reported_count = count(DISTINCT child), amount / 1e9 / if(is_sum, 1, reported_weight), NULL) AS value,
    totals.known_from,
    8 * epoch_us(totals.known_from) AS standing
FROM totals
JOIN child_starts AS starts
    ON starts.signal = totals.signal AND starts.parent = totals.parent
    AND starts.week_end <= totals.week_end AND starts.known_from <= totals.known_from
GROUP BY
    totals.signal, totals.parent, totals.week_end, totals.known_from,
    released, is_sum, amount, reported_weight, reported_count;
