-- Logs could hold a hosted tool's credentials.
UPDATE traffic_lines SET record = without_credentials(record);
UPDATE traffic_logs SET bytes = (SELECT coalesce(sum(length(record)), 0) FROM traffic_lines WHERE log = id)
