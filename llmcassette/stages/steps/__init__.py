"""Made-up answers: the steps themselves, a script of them, and faults in place of single calls."""
