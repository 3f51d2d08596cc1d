-- Logs could hold credentials in nested tools, in tool results and in JSON inside strings.
UPDATE traffic_lines SET record = redact_credentials(record);
UPDATE traffic_logs SET
    notes = redact_credentials(notes),
    bytes = (SELECT coalesce(sum(length(record)), 0) FROM traffic_lines WHERE log = id);

-- Eval cases that were imported from a log copied its messages.
UPDATE eval_cases SET cases = redact_imported_cases(cases);
UPDATE eval_runs SET setup = redact_imported_cases(setup)
