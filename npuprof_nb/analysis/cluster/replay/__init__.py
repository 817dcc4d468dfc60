"""The replay of a whole job: what each rank does between its collectives, who meets whom, and who waits."""
