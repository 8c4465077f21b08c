"""`Dataset`, and the reading, importing and joining of labels that give one."""
