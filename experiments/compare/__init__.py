"""Any list of methods on one task, over several seeds, with paired intervals."""
