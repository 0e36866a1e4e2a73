"""The papers' experiments. The public surface is each command and its flags."""
