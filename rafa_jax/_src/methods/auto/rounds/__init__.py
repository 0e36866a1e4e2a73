"""How `auto` plans rounds of tests."""
