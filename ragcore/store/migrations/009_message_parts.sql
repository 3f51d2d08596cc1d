-- A message becomes a role and a list of typed parts.
UPDATE turns SET exchanges = with_typed_parts(exchanges) WHERE exchanges != '[]';
UPDATE turn_records SET record = with_typed_parts(record);
UPDATE eval_results SET turn = with_typed_parts(turn)
