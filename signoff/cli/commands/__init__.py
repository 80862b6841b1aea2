"""A command is a function, plain or async: its parameters are its flags, its docstring its help."""
