"""Speed, memory and communication of the compiled path."""
