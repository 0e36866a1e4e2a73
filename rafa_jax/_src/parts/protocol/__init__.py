"""A small flowchart that buys and answers, and the search for a good one."""
