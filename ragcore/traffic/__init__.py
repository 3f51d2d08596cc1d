"""Other apps' requests: their message formats, fitting, recording and replay."""
