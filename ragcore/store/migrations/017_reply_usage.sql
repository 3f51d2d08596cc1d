-- A reply's token counts move under `usage`, and `cut_off` becomes a finish reason.
UPDATE turn_records SET record = with_nested_usage(record);
UPDATE eval_results SET turn = with_nested_usage(turn)
