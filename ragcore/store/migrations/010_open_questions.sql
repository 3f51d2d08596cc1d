-- Questions asked on the dashboard that have no answer yet. The first question of a conversation comes before its row.
CREATE TABLE open_questions (
    user TEXT NOT NULL,
    conversation TEXT NOT NULL,
    question TEXT NOT NULL,
    -- How many turns the conversation had when it was asked.
    position INTEGER NOT NULL,
    UNIQUE (user, conversation, question)
);

CREATE TRIGGER open_questions_go_with_their_conversation AFTER DELETE ON conversations BEGIN
    DELETE FROM open_questions WHERE user = old.user AND conversation = old.name;
END
