"""Each command's flags and help. A command imports its body when it runs, so `--help` is quick."""
