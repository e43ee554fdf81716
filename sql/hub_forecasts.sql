-- The hubs' quantile forecasts, one row per model and task. Of a replaced file, only the newest version is used.
-- A forecast counts as released just after its round's deadline.
CREATE VIEW hub_forecasts AS
SELECT forecast_files.* EXCLUDE (edition), calendar.deadline + INTERVAL 1 SECOND AS released
FROM forecast_files
LEFT JOIN calendar USING (reference_date)
QUALIFY edition = max(edition) OVER (PARTITION BY hub, model, reference_date);
